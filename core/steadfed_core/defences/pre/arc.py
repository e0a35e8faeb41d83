"""Adaptive robust clipping."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre.base import PreAggregator
from steadfed_core.defences.pre.rescaling import clipped, norms_of


@final
class Arc(PreAggregator):
    """Clip the ⌊2(f/n)(n − f)⌋ longest points to the next one's norm.

    Source: Allouah, Guerraoui, Gupta, Jellouli, Rizk and Stephan, ICLR 2025.
    """

    kind: Literal["arc"] = "arc"
    begins_with_distances: ClassVar[bool] = True

    def apply(self, points: PointSet, f: int, rng: np.random.Generator) -> PointSet:
        n, norms = len(points), norms_of(points)
        return clipped(points, norms, np.sort(norms)[n - 1 - 2 * f * (n - f) // n])
