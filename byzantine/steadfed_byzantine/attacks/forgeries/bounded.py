"""Min-max and min-sum. Source: Shejwalkar and Houmansadr, NDSS 2021."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import moments, unit
from steadfed_core.defences.points import PointSet
from steadfed_core.deferred import Tensor
from steadfed_core.vectors import row_norms

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Bounded(Forgery):
    """Goes from the honest mean against `direction`, as far as it can without standing out."""

    kind: Literal["min_max", "min_sum"]
    direction: Literal["deviation", "unit", "sign"] = "deviation"

    def forge(self, now: "RoundView") -> Tensor:
        mean, deviation = moments(now.with_spread)
        direction = {"deviation": deviation, "unit": mean, "sign": mean.sign()}[self.direction]
        return {"min_max": min_max, "min_sum": min_sum}[self.kind](now.with_spread, mean, direction)


def min_max(honest: Tensor, mean: Tensor, direction: Tensor) -> Tensor:
    """μ − γp, as far as it can go while no honest vector is farther from it than the honest diameter.

    Each vector bounds γ by a quadratic.
    """
    p, offsets = unit(direction), mean - honest
    along, slack = offsets @ p, float(PointSet.of(honest).squared_distances().max()) - offsets.square().sum(dim=1)
    return mean - (along + (along.square() + slack).clamp(min=0).sqrt()).min() * p


def min_sum(honest: Tensor, mean: Tensor, direction: Tensor) -> Tensor:
    """The same, while its summed squared distances stay within the largest honest sum."""
    return mean - row_norms(honest, mean.to(honest.dtype)).max() * unit(direction)
