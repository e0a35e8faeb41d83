"""An attack that turns the reputation on honest sites."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import units
from steadfed_byzantine.collusion.shadow import Shadow
from steadfed_byzantine.collusion.sides import Sides, planned
from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import Count

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView

_PARTS = (1.0, 0.5, 0.3)  # the first of equally good ones is taken


@final
class Frame(Forgery):
    """Honest, but for rounds with one of its `victims`, the first honest clients that it hears. It needs to know all.

    It then turns `against` them, so that they seem to oppose the roster; or `toward` them, so that they seem to lead a
    camp. It turns as far as gets the most victims and the fewest attackers barred.
    """

    kind: Literal["frame"] = "frame"
    victims: Count = 3
    turn: Literal["against", "toward"] = "against"
    reads_context: ClassVar[bool] = True
    is_individual: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        return planned(now, self, self._plan)

    def _plan(self, now: "RoundView", sides: Sides) -> Tensor:
        shadow, victims = now.remembered(self, lambda: (Shadow(), set[str]()))
        victims.update([name for name in sides.honest if name not in victims][: self.victims - len(victims)])
        present = sides.others[[row for row, name in enumerate(sides.honest) if name in victims]]
        aim = units(present).sum(dim=0) * (-1 if self.turn == "against" else 1)
        plans = [sides.turned(sides.theirs, aim, part) for part in _PARTS] if len(present) else [sides.theirs]
        if not Shadow.can_foresee(now, sides):
            return plans[0]

        def gain(plan: Tensor) -> tuple[int, int]:
            barred = shadow.barred(now, sides, plan)
            return len(barred & victims), -len(barred & shadow.attackers)

        shadow.record(now, sides, best := max(plans, key=gain) if len(plans) > 1 else plans[0])
        return best
