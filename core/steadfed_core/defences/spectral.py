"""Rules that look for the direction in which the points spread most.

The weighted covariance has the same non-zero eigenvalues as the centred, weighted Gram matrix, so an
exact eigensolver works on n × n whatever the vectors' length.
"""

from itertools import combinations, islice

import numpy as np
from torch import Tensor

from steadfed_core.defences.points import Matrix, PointSet

_SUBSETS_AT_ONCE = 2048


def _centred_gram(distances: Matrix, shares: Matrix) -> Matrix:
    """Inner products about the mean with those shares, from squared distances. Leading axes are batches."""
    means = distances @ shares
    gram: Matrix = (means[..., :, None] + means[..., None, :] - distances - (means @ shares)[..., None, None]) / 2
    return gram


def caf(points: PointSet, f: int) -> Tensor:
    """Keep lowering the weights of the points that lie far along the top direction; return the tightest mean seen.

    Source: Allouah, Guerraoui and Stephan, ICML 2025.
    """
    n, distances = len(points), points.squared_distances()
    weights = np.ones(n)
    best, least = weights / n, np.inf
    while weights.sum() > n - 2 * f:
        left = np.flatnonzero(weights)
        shares = weights[left] / weights.sum()
        gram, roots = _centred_gram(distances[np.ix_(left, left)], shares), np.sqrt(shares)
        values, directions = np.linalg.eigh(roots[:, None] * gram * roots)
        if values[-1] < least:
            best, least = weights / weights.sum(), values[-1]
        reach = np.abs(gram @ (roots * directions[:, -1]))
        if reach.max() == 0:
            break
        weights[left] *= 1 - (reach / reach.max()) ** 2
    return points.vector(best @ points.weights)


def smea(points: PointSet, f: int) -> Tensor:
    """Average the n − f points whose covariance has the least top eigenvalue.

    Source: Allouah, Guerraoui, Gupta, Pinot and Stephan, ICML 2023.
    """
    n, distances = len(points), points.squared_distances()
    subsets, shares = combinations(range(n), n - f), np.full(n - f, 1 / (n - f))
    best, least = np.arange(n - f), np.inf
    while len(batch := np.array(list(islice(subsets, _SUBSETS_AT_ONCE)))):
        grams = _centred_gram(distances[batch[:, :, None], batch[:, None, :]], shares)
        # No diagonal entry exceeds the top eigenvalue, which rules out many subsets unsolved.
        hopeful = grams.diagonal(axis1=1, axis2=2).max(axis=1) < least
        tops = np.linalg.eigvalsh(grams[hopeful])[:, -1]
        if len(tops) and tops.min() < least:
            best, least = batch[hopeful][tops.argmin()], tops.min()
    return points.vector(points.weights[best].mean(axis=0))
