"""Smallest maximum eigenvalue averaging."""

import math
from itertools import combinations, islice
from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.spectral import centred_gram
from steadfed_core.deferred import Tensor

_SUBSETS_AT_ONCE = 2048
# It solves one matrix for each subset. This many entries in all, as for 5 of 25, take a second or two.
_MAX_ENTRIES = 25_000_000


@final
class Smea(Rule):
    """Average the n − f points whose covariance has the least top eigenvalue.

    Source: Allouah, Guerraoui, Gupta, Pinot and Stephan, ICML 2023.
    """

    kind: Literal["smea"] = "smea"
    begins_with_distances: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        n, distances = len(points), points.squared_distances()
        subsets, shares = combinations(range(n), n - f), np.full(n - f, 1 / (n - f))
        best, least = np.arange(n - f), np.inf
        while len(batch := np.array(list(islice(subsets, _SUBSETS_AT_ONCE)))):
            grams = centred_gram(distances[batch[:, :, None], batch[:, None, :]], shares)
            # No diagonal entry exceeds the top eigenvalue, which rules out many subsets unsolved.
            hopeful = grams.diagonal(axis1=1, axis2=2).max(axis=1) < least
            tops = np.linalg.eigvalsh(grams[hopeful])[:, -1]
            if len(tops) and tops.min() < least:
                best, least = batch[hopeful][tops.argmin()], tops.min()
        return points.vector(points.weights[best].mean(axis=0))

    def largest_finishing_f(self, n: int, f: int) -> int:
        return next((k - 1 for k in range(1, f + 1) if math.comb(n, k) * (n - k) ** 2 > _MAX_ENTRIES), f)
