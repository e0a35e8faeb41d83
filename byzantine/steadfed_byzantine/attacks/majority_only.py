"""An attack on sampling."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.forgeries import AnyForgery, Ipm

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class MajorityOnly(Attack):
    """Honest, but for its `strike` when attackers are the cohort's majority."""

    kind: Literal["majority_only"] = "majority_only"
    strike: AnyForgery = Ipm(scale=1000)
    counts_accomplices: ClassVar[bool] = True

    @property
    def forgery(self) -> Forgery:
        return self.strike

    def is_moment(self, now: "RoundView") -> bool:
        return now.has_majority
