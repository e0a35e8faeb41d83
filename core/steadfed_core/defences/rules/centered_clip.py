"""Centered clipping."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import Count, Positive


@final
class CenteredClip(Rule):
    """Repeat v ← v + mean(clip(v_i − v, τ)). By default τ is the (lower) median distance to v.

    Source: Karimireddy, He and Jaggi, ICML 2021.
    """

    kind: Literal["centered_clip"] = "centered_clip"
    iterations: Count = 3
    tau: Positive | None = None
    begins_with_distances: ClassVar[bool] = True
    takes_start: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        n, point = len(points), points.basis.start
        for _ in range(self.iterations):
            lengths = points.distances_to(point)
            radius = self.tau or np.sort(lengths)[(n - 1) // 2]
            factors = np.divide(radius, lengths, out=np.ones(n), where=lengths > radius)
            point = point + factors @ (points.weights - point) / n
        return points.vector(point)

    def vectors_needed(self, f: int) -> int:
        return 1
