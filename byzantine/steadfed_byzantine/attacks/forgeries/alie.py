"""“A little is enough”. Source: Baruch, Baruch and Goldberg, NeurIPS 2019."""

from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import moments
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Alie(Forgery):
    """The honest mean, plus `z` deviations in every coordinate."""

    kind: Literal["alie"] = "alie"
    z: float | Literal["auto"] = 1.5

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return [{}, {"z": -1}]

    def forge(self, now: "RoundView") -> Tensor:
        mean, deviation = moments(now.with_spread)
        z = -alie_quantile(now.update.task.cohort_size, now.attackers) if self.z == "auto" else self.z
        return mean + z * deviation


def alie_quantile(n: int, f: int) -> float:
    """The original attack's z for f attackers among n. Capped, since a majority makes it infinite."""
    supporters = n // 2 + 1 - f
    share = (n - f - supporters) / (n - f) if n > f else 1.0
    return NormalDist().inv_cdf(min(max(share, 0.01), 0.99))
