"""Nearest-neighbour mixing."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre.base import PreAggregator


@final
class Nnm(PreAggregator):
    """Replace each point by the mean of its n − f nearest, itself included.

    Source: Allouah, Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, AISTATS 2023.
    """

    kind: Literal["nnm"] = "nnm"
    begins_with_distances: ClassVar[bool] = True

    def apply(self, points: PointSet, f: int, rng: np.random.Generator) -> PointSet:
        distances = points.squared_distances()
        np.fill_diagonal(distances, -1.0)
        keep = len(points) - f
        mix = np.zeros_like(distances)
        np.put_along_axis(mix, np.argsort(distances, axis=1, kind="stable")[:, :keep], 1 / keep, axis=1)
        return points.moved_to(mix @ points.weights)
