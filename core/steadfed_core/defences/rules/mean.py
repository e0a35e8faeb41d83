"""No defence at all."""

from typing import Literal, final

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.deferred import Tensor


@final
class Mean(Rule):
    """The plain average."""

    kind: Literal["mean"] = "mean"

    def combine(self, points: PointSet, f: int) -> Tensor:
        return points.vector(points.mean())

    def vectors_needed(self, f: int) -> int:
        return 1
