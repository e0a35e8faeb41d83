"""Bulyan."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.rules.krum import krum_scores
from steadfed_core.defences.rules.mean_around_median import MeanAroundMedian
from steadfed_core.deferred import Tensor


@final
class Bulyan(Rule):
    """Pick n − 2f points by repeated Krum; per coordinate, average the n − 4f nearest to their median.

    Source: El Mhamdi, Guerraoui and Rouault, ICML 2018.
    """

    kind: Literal["bulyan"] = "bulyan"
    begins_with_distances: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        distances, left = points.squared_distances(), list(range(len(points)))
        count = len(points) - 2 * f
        picked = [left.pop(int(krum_scores(distances[np.ix_(left, left)], f).argmin())) for _ in range(count)]
        return MeanAroundMedian().combine(points.moved_to(points.weights[picked]), 2 * f)

    def vectors_needed(self, f: int) -> int:
        return 4 * f + 3

    def votes_per_coordinate(self, f: int) -> bool:
        return f > 0
