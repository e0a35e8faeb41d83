"""Changing the points' lengths, for the pre-aggregators that do."""

import numpy as np

from steadfed_core.defences.points import Matrix, PointSet


def norms_of(points: PointSet) -> Matrix:
    return points.distances_to(points.basis.origin)


def clipped(points: PointSet, norms: Matrix, radius: float) -> PointSet:
    return scaled(points, np.divide(radius, norms, out=np.ones(len(points)), where=norms > radius))


def scaled(points: PointSet, factors: Matrix) -> PointSet:
    return points.moved_to(factors[:, None] * points.weights + (1 - factors[:, None]) * points.basis.origin)
