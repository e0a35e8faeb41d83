"""Changing the points' lengths, for the pre-aggregators that do."""

import numpy as np

from steadfed_core.defences.points import Matrix, NotFiniteError, PointSet
from steadfed_core.deferred import torch
from steadfed_core.vectors import column_blocks, row_norms


def norms_of(points: PointSet) -> Matrix:
    if not points.is_tall:
        return points.distances_to(points.basis.origin)
    norms: Matrix = row_norms(points.basis.rows).cpu().numpy()
    if not np.isfinite(norms).all():
        raise NotFiniteError
    return norms


def clipped(points: PointSet, norms: Matrix, radius: float) -> PointSet:
    return scaled(points, np.divide(radius, norms, out=np.ones(len(points)), where=norms > radius))


def scaled(points: PointSet, factors: Matrix) -> PointSet:
    if points.is_tall:
        rows = points.basis.rows.clone()
        for columns in column_blocks(rows):
            rows[:, columns] = rows[:, columns] * torch.from_numpy(factors[:, None]).to(rows.device)
        return points.with_rows(rows)
    return points.moved_to(factors[:, None] * points.weights + (1 - factors[:, None]) * points.basis.origin)
