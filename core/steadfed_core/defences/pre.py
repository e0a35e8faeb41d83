"""Pre-aggregators: each maps the cohort's points to points that a rule finds easier."""

import numpy as np

from steadfed_core.defences.cloud import Cloud, Matrix


def nnm(cloud: Cloud, f: int) -> Cloud:
    """Replace each point by the mean of its n − f nearest, itself included.

    Source: Allouah, Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, AISTATS 2023.
    """
    distances = cloud.squared_distances()
    np.fill_diagonal(distances, -1.0)
    keep = len(cloud) - f
    mix = np.zeros_like(distances)
    np.put_along_axis(mix, np.argsort(distances, axis=1, kind="stable")[:, :keep], 1 / keep, axis=1)
    return cloud.moved_to(mix @ cloud.weights)


def bucketing(cloud: Cloud, size: int, rng: np.random.Generator) -> Cloud:
    """Shuffle, and average groups of `size`. Source: Karimireddy, He and Jaggi, ICLR 2022."""
    shuffled = cloud.weights[rng.permutation(len(cloud))]
    return cloud.moved_to(np.stack([shuffled[i : i + size].mean(axis=0) for i in range(0, len(cloud), size)]))


def arc(cloud: Cloud, f: int) -> Cloud:
    """Clip the ⌊2(f/n)(n − f)⌋ longest points to the next one's norm.

    Source: Allouah, Guerraoui, Gupta, Jellouli, Rizk and Stephan, ICLR 2025.
    """
    n, norms = len(cloud), _norms(cloud)
    return _clipped(cloud, norms, np.sort(norms)[n - 1 - 2 * f * (n - f) // n])


def static_clip(cloud: Cloud, radius: float) -> Cloud:
    """Shorten the points that are longer than `radius`."""
    return _clipped(cloud, _norms(cloud), radius)


def equalize(cloud: Cloud) -> Cloud:
    """Give every point the (lower) median length, which a minority cannot move out of the honest range.

    Honest gradients are nearly at right angles late in training, so a short forged one is nearer to each of
    them than they are to one another, and `nnm` keeps it whichever way it points. At one length, nearest means
    most alike in direction.
    """
    norms = _norms(cloud)
    length = np.sort(norms)[(len(cloud) - 1) // 2]
    # A point too short to have a direction that rounding has left intact becomes the origin.
    return _scaled(cloud, np.divide(length, norms, out=np.zeros(len(cloud)), where=norms > 1e-6 * length))


def _norms(cloud: Cloud) -> Matrix:
    return cloud.distances_to(cloud.basis.origin)


def _clipped(cloud: Cloud, norms: Matrix, radius: float) -> Cloud:
    return _scaled(cloud, np.divide(radius, norms, out=np.ones(len(cloud)), where=norms > radius))


def _scaled(cloud: Cloud, factors: Matrix) -> Cloud:
    return cloud.moved_to(factors[:, None] * cloud.weights + (1 - factors[:, None]) * cloud.basis.origin)
