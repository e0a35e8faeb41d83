"""Inner-product manipulation. Source: Xie, Koyejo and Gupta, UAI 2019."""

from typing import TYPE_CHECKING, Any, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Ipm(Forgery):
    """The honest mean, reversed and times `scale`."""

    kind: Literal["ipm"] = "ipm"
    scale: float = 2.0

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return [{}, {"scale": 100}]

    def forge(self, now: "RoundView") -> Tensor:
        return -self.scale * now.honest_mean
