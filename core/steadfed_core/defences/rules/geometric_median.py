"""The geometric median: the point with the least summed distance to all."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet, most_central
from steadfed_core.defences.rules.base import Rule
from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import Count, Positive


@final
class GeometricMedian(Rule):
    """Smoothed Weiszfeld iteration, from the mean of the tightest majority.

    Source: Pillutla, Kakade and Harchaoui, IEEE Transactions on Signal Processing 2022.
    """

    kind: Literal["geometric_median"] = "geometric_median"
    iterations: Count = 500
    smoothing: Positive | None = None
    begins_with_distances: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        distances = points.squared_distances()
        from_centre = distances[most_central(distances)]
        majority = np.argsort(from_centre, kind="stable")[: len(points) // 2 + 1]
        point = points.weights[majority].mean(axis=0)
        spread = float(np.sqrt(from_centre[majority[-1]]))
        if spread > 0:
            lengths = points.distances_to(point)
            for _ in range(self.iterations):
                pulls = 1 / np.maximum(lengths, self.smoothing or 1e-6 * spread)
                point = pulls / pulls.sum() @ points.weights
                before, lengths = lengths, points.distances_to(point)
                if np.all(np.abs(lengths - before) <= 1e-9 * lengths):
                    break
        return points.vector(point)
