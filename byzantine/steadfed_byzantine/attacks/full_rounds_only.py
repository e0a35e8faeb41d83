"""An attack on the rounds that are not clipped."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.forgeries import Adaptive, AnyForgery

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class FullRoundsOnly(Attack):
    """Honest, but for its `strike` in full and opening rounds."""

    kind: Literal["full_rounds_only"] = "full_rounds_only"
    strike: AnyForgery = Adaptive(kind="adaptive_alie", sign="negative")

    @property
    def forgery(self) -> Forgery:
        return self.strike

    def is_moment(self, now: "RoundView") -> bool:
        return now.update.kind.is_full
