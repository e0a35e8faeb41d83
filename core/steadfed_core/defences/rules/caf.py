"""The covariance-bound agnostic filter."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.spectral import centred_gram
from steadfed_core.deferred import Tensor


@final
class Caf(Rule):
    """Keep lowering the weights of the points that lie far along the top direction; return the tightest mean seen.

    Source: Allouah, Guerraoui and Stephan, ICML 2025.
    """

    kind: Literal["caf"] = "caf"
    begins_with_distances: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        n, distances = len(points), points.squared_distances()
        weights = np.ones(n)
        best, least = weights / n, np.inf
        while weights.sum() > n - 2 * f:
            left = np.flatnonzero(weights)
            shares = weights[left] / weights.sum()
            gram, roots = centred_gram(distances[np.ix_(left, left)], shares), np.sqrt(shares)
            values, directions = np.linalg.eigh(roots[:, None] * gram * roots)
            if values[-1] < least:
                best, least = weights / weights.sum(), values[-1]
            reach = np.abs(gram @ (roots * directions[:, -1]))
            if reach.max() == 0:
                break
            weights[left] *= 1 - (reach / reach.max()) ** 2
        return points.vector(best @ points.weights)
