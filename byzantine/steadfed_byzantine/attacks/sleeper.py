"""An attack that first earns trust."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.forgeries import Adaptive, AnyForgery
from steadfed_core.errors import InputError
from steadfed_core.settings.base import NonNegative

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Sleeper(Attack):
    """Honest at first, and then its `strike`: `after` that share of the run, or from 1 up, that many rounds."""

    kind: Literal["sleeper"] = "sleeper"
    strike: AnyForgery = Adaptive(kind="adaptive_ipm")
    after: NonNegative = 0.9

    @property
    def forgery(self) -> Forgery:
        return self.strike

    def is_moment(self, now: "RoundView") -> bool:
        if not 0 < self.after < 1:
            return now.update.task.round > self.after
        if now.target is None:
            raise InputError(
                f"the sleeper's after is {self.after}, a share of the run, but it does not know the run's length.\n"
                "Pass the coordinator's file as --against, or give a round, as in {kind: sleeper, after: 100}."
            )
        return now.update.task.round > self.after * now.target.scored_round
