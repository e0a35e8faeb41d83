"""The coordinate-wise median."""

from typing import Literal, final

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.rules.trimmed_mean import TrimmedMean
from steadfed_core.deferred import Tensor


@final
class Median(Rule):
    """Per coordinate; the midpoint for an even count."""

    kind: Literal["median"] = "median"

    def combine(self, points: PointSet, f: int) -> Tensor:
        return TrimmedMean().combine(points, (len(points) - 1) // 2)

    def votes_per_coordinate(self, f: int) -> bool:
        return True
