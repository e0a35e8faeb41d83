"""Krum and Multi-Krum."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import Matrix, PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.deferred import Tensor


@final
class Krum(Rule):
    """Takes the point with the least summed squared distance to its n − f − 1 nearest others.

    `multi_krum` averages the best n − f.

    Source: Blanchard, El Mhamdi, Guerraoui and Stainer, NeurIPS 2017.
    """

    kind: Literal["krum", "multi_krum"] = "krum"
    begins_with_distances: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        scores = krum_scores(points.squared_distances(), f)
        keep = 1 if self.kind == "krum" else len(points) - f
        return points.vector(points.weights[np.argsort(scores, kind="stable")[:keep]].mean(axis=0))


def krum_scores(squared_distances: Matrix, f: int) -> Matrix:
    scores: Matrix = np.sort(squared_distances, axis=1)[:, : len(squared_distances) - f].sum(axis=1)
    return scores
