"""An attack that no length, distance or angle among a round's replies can show."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import AnyForgery, Disguise
from steadfed_byzantine.attacks.forgeries.drift import Drift
from steadfed_byzantine.collusion.sides import planned
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Lookalike(Disguise):
    """The attackers' honest vectors in a mirror that keeps everyone else's, and turns their sum toward the `strike`."""

    kind: Literal["lookalike"] = "lookalike"
    strike: AnyForgery = Drift()

    def forge(self, now: "RoundView") -> Tensor:
        return planned(now, self, lambda now, sides: sides.mirrored(self.push(now)))
