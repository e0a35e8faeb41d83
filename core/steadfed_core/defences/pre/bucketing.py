"""Bucketing."""

from typing import Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre.base import PreAggregator
from steadfed_core.deferred import torch
from steadfed_core.settings.base import Count


@final
class Bucketing(PreAggregator):
    """Shuffle, and average groups of `size`. Source: Karimireddy, He and Jaggi, ICLR 2022."""

    kind: Literal["bucketing"] = "bucketing"
    size: Count = 2

    def apply(self, points: PointSet, f: int, rng: np.random.Generator) -> PointSet:
        order, size = rng.permutation(len(points)), self.size
        if points.is_tall:
            rows = points.basis.rows
            buckets = torch.from_numpy(order).to(rows.device).split(size)
            return points.with_rows(torch.stack([rows[each].double().mean(dim=0).to(rows.dtype) for each in buckets]))
        shuffled = points.weights[order]
        return points.moved_to(np.stack([shuffled[i : i + size].mean(axis=0) for i in range(0, len(points), size)]))

    def vectors_needed(self, after: int, f: int) -> int:
        return (after - 1) * self.size + 1

    def points_left(self, n: int) -> int:
        return -(-n // self.size)

    @property
    def label(self) -> str:
        return f"bucketing by {self.size}"
