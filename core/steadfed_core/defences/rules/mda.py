"""Minimum-diameter averaging."""

from collections.abc import Iterator
from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.rules.mean import Mean
from steadfed_core.deferred import Tensor

# It searches 2^f subsets: a fraction of a second at this f, and twice as long for each one more.
_MAX_F = 16


@final
class Mda(Rule):
    """Average the n − f points with the smallest diameter.

    A diameter only shrinks if one end of the farthest pair goes, so trying both ends f times finds
    the best in 2^f steps. Subsets often share their farthest pair; the tighter one then wins, which
    keeps the result independent of the order. Source: El Mhamdi, Guerraoui and Rouault, ICML 2018.
    """

    kind: Literal["mda"] = "mda"
    begins_with_distances: ClassVar[bool] = True

    def combine(self, points: PointSet, f: int) -> Tensor:
        n, distances = len(points), points.squared_distances()
        if f == 0:
            return Mean().combine(points, 0)
        pairs = sorted(((float(distances[a, b]), a, b) for a in range(n) for b in range(a)), reverse=True)

        def search(dropped: frozenset[int], position: int) -> Iterator[tuple[float, frozenset[int]]]:
            while pairs[position][1] in dropped or pairs[position][2] in dropped:
                position += 1
            diameter, a, b = pairs[position]
            if len(dropped) == f:
                yield diameter, dropped
            else:
                yield from search(dropped | {a}, position)
                yield from search(dropped | {b}, position)

        found = list(search(frozenset(), 0))
        least = min(diameter for diameter, _ in found)
        subsets = [[i for i in range(n) if i not in dropped] for diameter, dropped in found if diameter == least]
        best = min(subsets, key=lambda subset: distances[np.ix_(subset, subset)].sum())
        return points.vector(points.weights[best].mean(axis=0))

    def largest_finishing_f(self, n: int, f: int) -> int:
        return min(f, _MAX_F)
