"""An attack that lets suspicion fade."""

from typing import TYPE_CHECKING, Any, Literal, final

from pydantic import Field

from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.forgeries import Adaptive, AnyForgery
from steadfed_core.settings.base import Count

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class OnOff(Attack):
    """Honest, but for its `strike` in the last `duty` of every `period` rounds. Several `shifts` take turns."""

    kind: Literal["on_off"] = "on_off"
    strike: AnyForgery = Adaptive(kind="adaptive_ipm")
    period: Count = 50
    duty: float = Field(default=0.2, gt=0, le=1)
    shifts: Count = 1

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return [{}, {"period": 2, "duty": 0.5, "shifts": 2}]

    @property
    def forgery(self) -> Forgery:
        return self.strike

    def is_moment(self, now: "RoundView") -> bool:
        head_start = now.place % self.shifts * self.period // self.shifts
        last = now.target.scored_round if now.target else 0  # so that the run ends on a burst
        rounds_left = (last - now.update.task.round - head_start) % self.period
        return rounds_left / self.period < self.duty
