"""What every kind of column has in common."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from steadfed_core.settings.base import Section

# An array of numpy or of torch. One formula serves both, so an exported model cannot drift from training.
Values = Any
DateOrder = Literal["dmy", "mdy", "ymd"]

# What an indicator is divided by: the deviation of a fair coin. Its own would blow a rare one up into noise.
INDICATOR_DEVIATION = 0.5

_Claim = TypeVar("_Claim", int, float, bool)


@dataclass(frozen=True)
class Input:
    """One of the model's inputs. Without a `deviation` of its own, it gets the one that the sites agree on."""

    column: str
    part: str = ""
    deviation: float | None = None
    limit: float | None = None  # in deviations, if it is to be held closer than other inputs
    is_id: bool = False  # it names something, so it is neither summarised nor scaled

    @property
    def name(self) -> str:
        return f"{self.column}: {self.part}" if self.part else self.column


class Cells(Protocol):
    """One column of a site's table, read in any of four ways. NaN is a missing value."""

    def numbers(self) -> NDArray[np.float64]: ...

    def codes(self, levels: Sequence[str], *, hashing: bool) -> NDArray[np.float64]:
        """A level's index. Any other label is missing, or with `hashing` has its `category.code`."""

    def days(self, order: DateOrder | None, near_year: int | None, *, dated: bool) -> NDArray[np.float64]:
        """Days since 1970 began. Unless a value must be `dated`, it may be a time of day alone."""

    def tokens(self, count: int) -> NDArray[np.float64]:
        """That many ids for each cell, from the backbone's tokeniser."""


class Column(Section):
    """A cell is read as one raw value, and the raw value becomes one or more inputs."""

    @property
    def raw_width(self) -> int:
        """How many numbers a raw value is."""
        return 1

    @abstractmethod
    def read(self, cells: Cells) -> NDArray[np.float64]: ...

    @abstractmethod
    def inputs(self, raw: Values, xp: Any) -> Values:
        """From float64 (rows, raw_width) to (rows, inputs). An input that is NaN later becomes its mean."""

    @abstractmethod
    def describe_inputs(self, name: str) -> list[Input]: ...

    @property
    @abstractmethod
    def raw_form(self) -> str:
        """How to write a raw value, for the user of an exported model."""


def indicator(condition: Values, xp: Any) -> Values:
    return condition.astype(np.float64) if xp is np else condition.double()


def one_hot(index: Values, width: int, xp: Any) -> Values:
    """An index outside the width, or NaN, sets none."""
    return indicator(index == xp.arange(width, device=index.device), xp)


def middle(claims: Iterable[_Claim]) -> _Claim:
    """The sites' lower median. While most sites are honest, it lies within the range of their claims."""
    ordered = sorted(claims)
    return ordered[(len(ordered) - 1) // 2]
