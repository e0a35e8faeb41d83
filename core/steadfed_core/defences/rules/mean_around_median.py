"""The mean around the median."""

from typing import Literal, final

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.deferred import Tensor, torch


@final
class MeanAroundMedian(Rule):
    """Per coordinate, average the n − f values nearest to the median. A tie goes to the smaller value.

    Source: Xie, Koyejo and Gupta, Generalized Byzantine-tolerant SGD, 2018.
    """

    kind: Literal["mean_around_median"] = "mean_around_median"

    def combine(self, points: PointSet, f: int) -> Tensor:
        n = len(points)

        def reduce(block: Tensor) -> Tensor:
            ordered = block.double().sort(dim=0).values
            middle = (ordered[(n - 1) // 2] + ordered[n // 2]) / 2
            # The nearest values are a window of the sorted ones. It moves up while that brings a nearer one in.
            first = (middle - ordered[:f] > ordered[n - f :] - middle).sum(dim=0)
            return ordered.gather(0, first + torch.arange(n - f, device=block.device)[:, None]).mean(dim=0)

        return points.per_coordinate(reduce)

    def votes_per_coordinate(self, f: int) -> bool:
        return f > 0
