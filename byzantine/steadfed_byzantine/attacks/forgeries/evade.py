"""A search against the reputation itself."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import AnyForgery, Disguise
from steadfed_byzantine.attacks.forgeries.drift import Drift
from steadfed_byzantine.attacks.tools import unit, units
from steadfed_byzantine.collusion.shadow import Shadow
from steadfed_byzantine.collusion.sides import Sides, planned
from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import NonNegative

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView

_HALVINGS = 3


@final
class Evade(Disguise):
    """Turns from `lookalike` toward its `strike`, each round as far as the reputation would bar none of them for.

    It pushes at right angles to the honest replies, so that it never opposes them. It also leans toward their mean by
    `flattery`: that looks like agreement, and makes the attackers everyone's nearest neighbours.
    """

    kind: Literal["evade"] = "evade"
    strike: AnyForgery = Drift()
    flattery: NonNegative = 0.3

    def forge(self, now: "RoundView") -> Tensor:
        return planned(now, self, self._plan)

    def _plan(self, now: "RoundView", sides: Sides) -> Tensor:
        quiet = sides.mirrored(self.push(now))
        aim = sides.unseen(units(quiet).sum(dim=0)) + self.flattery * unit(units(sides.others).sum(dim=0))
        if not Shadow.can_foresee(now, sides):
            return sides.turned(quiet, aim, 1.0 if sides.honest else 0.4)
        shadow = now.remembered(self, Shadow)

        def is_safe(part: float) -> bool:
            return shadow.attackers.isdisjoint(shadow.barred(now, sides, sides.turned(quiet, aim, part)))

        part = 1.0
        if not is_safe(part):
            part = 0.0
            for halving in range(1, _HALVINGS + 1):
                part += 0.5**halving * is_safe(part + 0.5**halving)
        shadow.record(now, sides, plan := sides.turned(quiet, aim, part))
        return plan
