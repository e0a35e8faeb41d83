"""Clipping at a fixed radius."""

from typing import Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre.base import PreAggregator
from steadfed_core.defences.pre.rescaling import clipped, norms_of
from steadfed_core.settings.base import Positive


@final
class StaticClip(PreAggregator):
    """Shorten the points that are longer than `radius`."""

    kind: Literal["static_clip"] = "static_clip"
    radius: Positive = 2.0

    def apply(self, points: PointSet, f: int, rng: np.random.Generator) -> PointSet:
        return clipped(points, norms_of(points), self.radius)

    def vectors_needed(self, after: int, f: int) -> int:
        return after
