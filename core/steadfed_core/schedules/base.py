"""What every schedule is."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from steadfed_core.settings.variant import Variant


class When(NamedTuple):
    """A round's place in its run, counted from 1."""

    round: int
    rounds: int


class Schedule(Variant):
    """A factor on `method.lr` for each round."""

    is_constant: ClassVar[bool] = False

    @abstractmethod
    def factor(self, when: When) -> float: ...
