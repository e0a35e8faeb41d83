"""What every aggregation rule is."""

from abc import abstractmethod
from typing import ClassVar

from steadfed_core.defences.points import PointSet
from steadfed_core.deferred import Tensor
from steadfed_core.settings.variant import Variant


class Rule(Variant):
    """Maps finite points, of which `f` may be arbitrary, to one vector."""

    begins_with_distances: ClassVar[bool] = False  # then it notices a row that is not finite by itself
    takes_start: ClassVar[bool] = False  # whether it iterates from the last aggregate, `points.basis.start`

    @abstractmethod
    def combine(self, points: PointSet, f: int) -> Tensor: ...

    def vectors_needed(self, f: int) -> int:
        return 2 * f + 1

    def largest_finishing_f(self, n: int, f: int) -> int:
        """`f`, or less if the rule enumerates subsets of the n points and would take too long with it."""
        return f

    def votes_per_coordinate(self, f: int) -> bool:
        """Whether it drops values coordinate by coordinate, and so returns zero where most points are zero."""
        return False

    @property
    def label(self) -> str:
        return self.kind
