"""The coordinate-wise trimmed mean."""

from typing import Literal, final

from steadfed_core import native
from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.rules.mean import Mean
from steadfed_core.deferred import Tensor, torch


@final
class TrimmedMean(Rule):
    """Per coordinate, drop the f largest and f smallest values and average the rest.

    Source: Yin, Chen, Ramchandran and Bartlett, ICML 2018.
    """

    kind: Literal["trimmed_mean"] = "trimmed_mean"

    def combine(self, points: PointSet, f: int) -> Tensor:
        if f == 0:
            return Mean().combine(points, 0)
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

    def votes_per_coordinate(self, f: int) -> bool:
        return f > 0
