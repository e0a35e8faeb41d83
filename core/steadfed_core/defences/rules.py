"""Aggregation rules: each maps the cohort's points to one vector. All need finite entries."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from steadfed_core import native
from steadfed_core.defences.points import Matrix, PointSet, most_central


def mean(points: PointSet) -> Tensor:
    return points.vector(points.weights.mean(axis=0))


def median(points: PointSet) -> Tensor:
    """Per coordinate; the midpoint for an even count."""
    return trimmed_mean(points, (len(points) - 1) // 2)


def trimmed_mean(points: PointSet, f: int) -> Tensor:
    """Per coordinate, drop the f largest and f smallest values and average the rest.

    Source: Yin, Chen, Ramchandran and Bartlett, ICML 2018.
    """
    if f == 0:
        return mean(points)
    if points.basis.pointers is not None:
        weights = points.weights[:, :-1] if points.mixed else None
        return native.trimmed_mean(points.basis.pointers, points.basis.rows.shape[1], f, weights)
    kept, dtype = slice(f, len(points) - f), points.basis.rows.dtype

    def reduce(block: Tensor) -> Tensor:
        if block.device.type != "cpu":
            return block.sort(dim=0).values[kept].mean(dim=0, dtype=torch.float64)
        # NumPy's vectorised sort of contiguous rows is several times faster than torch's.
        columns = block.to(dtype).numpy().T.copy()
        columns.sort(axis=1)
        return torch.from_numpy(columns)[:, kept].mean(dim=1, dtype=torch.float64)

    return points.per_coordinate(reduce)


def mean_around_median(points: PointSet, f: int) -> Tensor:
    """Per coordinate, average the n − f values nearest to the median. A tie goes to the smaller value.

    Source: Xie, Koyejo and Gupta, Generalized Byzantine-tolerant SGD, 2018.
    """
    n = len(points)

    def reduce(block: Tensor) -> Tensor:
        ordered = block.double().sort(dim=0).values
        middle = (ordered[(n - 1) // 2] + ordered[n // 2]) / 2
        # The nearest values are a window of the sorted ones. It moves up while that brings a nearer one in.
        first = (middle - ordered[:f] > ordered[n - f :] - middle).sum(dim=0)
        return ordered.gather(0, first + torch.arange(n - f, device=block.device)[:, None]).mean(dim=0)

    return points.per_coordinate(reduce)


def krum_scores(squared_distances: Matrix, f: int) -> Matrix:
    scores: Matrix = np.sort(squared_distances, axis=1)[:, : len(squared_distances) - f].sum(axis=1)
    return scores


def krum(points: PointSet, f: int, keep: int) -> Tensor:
    """Average the `keep` points with the least summed squared distance to their n − f − 1 nearest others.

    Source: Blanchard, El Mhamdi, Guerraoui and Stainer, NeurIPS 2017.
    """
    scores = krum_scores(points.squared_distances(), f)
    return points.vector(points.weights[np.argsort(scores, kind="stable")[:keep]].mean(axis=0))


def bulyan(points: PointSet, f: int) -> Tensor:
    """Pick n − 2f points by repeated Krum; per coordinate, average the n − 4f nearest to their median.

    Source: El Mhamdi, Guerraoui and Rouault, ICML 2018.
    """
    distances, left = points.squared_distances(), list(range(len(points)))
    picked = [left.pop(int(krum_scores(distances[np.ix_(left, left)], f).argmin())) for _ in range(len(points) - 2 * f)]
    return mean_around_median(points.moved_to(points.weights[picked]), 2 * f)


def mda(points: PointSet, f: int) -> Tensor:
    """Average the n − f points with the smallest diameter.

    A diameter only shrinks if one end of the farthest pair goes, so trying both ends f times finds
    the best in 2^f steps. Subsets often share their farthest pair; the tighter one then wins, which
    keeps the result independent of the order. Source: El Mhamdi, Guerraoui and Rouault, ICML 2018.
    """
    n, distances = len(points), points.squared_distances()
    if f == 0:
        return mean(points)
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


def geometric_median(points: PointSet, iterations: int, smoothing: float | None) -> Tensor:
    """Smoothed Weiszfeld iteration, from the mean of the tightest majority.

    Source: Pillutla, Kakade and Harchaoui, IEEE Transactions on Signal Processing 2022.
    """
    distances = points.squared_distances()
    from_centre = distances[most_central(distances)]
    majority = np.argsort(from_centre, kind="stable")[: len(points) // 2 + 1]
    point = points.weights[majority].mean(axis=0)
    spread = float(np.sqrt(from_centre[majority[-1]]))
    if spread > 0:
        lengths = points.distances_to(point)
        for _ in range(iterations):
            pulls = 1 / np.maximum(lengths, smoothing or 1e-6 * spread)
            point = pulls / pulls.sum() @ points.weights
            before, lengths = lengths, points.distances_to(point)
            if np.all(np.abs(lengths - before) <= 1e-9 * lengths):
                break
    return points.vector(point)


def centered_clip(points: PointSet, iterations: int, tau: float | None) -> Tensor:
    """Repeat v ← v + mean(clip(v_i − v, τ)). By default τ is the (lower) median distance to v.

    Source: Karimireddy, He and Jaggi, ICML 2021.
    """
    n, point = len(points), points.basis.start
    for _ in range(iterations):
        lengths = points.distances_to(point)
        radius = tau or np.sort(lengths)[(n - 1) // 2]
        factors = np.divide(radius, lengths, out=np.ones(n), where=lengths > radius)
        point = point + factors @ (points.weights - point) / n
    return points.vector(point)
