"""Pre-aggregators: each maps the cohort's points to points that a rule finds easier."""

import numpy as np

from steadfed_core.defences.points import Matrix, PointSet


def nnm(points: PointSet, f: int) -> PointSet:
    """Replace each point by the mean of its n − f nearest, itself included.

    Source: Allouah, Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, AISTATS 2023.
    """
    distances = points.squared_distances()
    np.fill_diagonal(distances, -1.0)
    keep = len(points) - f
    mix = np.zeros_like(distances)
    np.put_along_axis(mix, np.argsort(distances, axis=1, kind="stable")[:, :keep], 1 / keep, axis=1)
    return points.moved_to(mix @ points.weights)


def bucketing(points: PointSet, size: int, rng: np.random.Generator) -> PointSet:
    """Shuffle, and average groups of `size`. Source: Karimireddy, He and Jaggi, ICLR 2022."""
    shuffled = points.weights[rng.permutation(len(points))]
    return points.moved_to(np.stack([shuffled[i : i + size].mean(axis=0) for i in range(0, len(points), size)]))


def arc(points: PointSet, f: int) -> PointSet:
    """Clip the ⌊2(f/n)(n − f)⌋ longest points to the next one's norm.

    Source: Allouah, Guerraoui, Gupta, Jellouli, Rizk and Stephan, ICLR 2025.
    """
    n, norms = len(points), _norms(points)
    return _clipped(points, norms, np.sort(norms)[n - 1 - 2 * f * (n - f) // n])


def static_clip(points: PointSet, radius: float) -> PointSet:
    """Shorten the points that are longer than `radius`."""
    return _clipped(points, _norms(points), radius)


def equalize(points: PointSet) -> PointSet:
    """Give every point the (lower) median length, which a minority cannot move out of the honest range.

    Honest gradients are nearly at right angles late in training, so a short forged one is nearer to each of
    them than they are to one another, and `nnm` keeps it whichever way it points. At one length, nearest means
    most alike in direction.
    """
    norms = _norms(points)
    length = np.sort(norms)[(len(points) - 1) // 2]
    # A point too short to have a direction that rounding has left intact becomes the origin.
    return _scaled(points, np.divide(length, norms, out=np.zeros(len(points)), where=norms > 1e-6 * length))


def _norms(points: PointSet) -> Matrix:
    return points.distances_to(points.basis.origin)


def _clipped(points: PointSet, norms: Matrix, radius: float) -> PointSet:
    return _scaled(points, np.divide(radius, norms, out=np.ones(len(points)), where=norms > radius))


def _scaled(points: PointSet, factors: Matrix) -> PointSet:
    return points.moved_to(factors[:, None] * points.weights + (1 - factors[:, None]) * points.basis.origin)
