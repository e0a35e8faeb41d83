"""An attack on the quorum."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.forgeries import AnyForgery, Ipm

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Withhold(Attack):
    """Declines to answer, but for its `strike` in a cohort with more than f attackers."""

    kind: Literal["withhold"] = "withhold"
    strike: AnyForgery | None = Ipm(scale=1000)
    counts_accomplices: ClassVar[bool] = True
    declines: ClassVar[bool] = True

    @property
    def forgery(self) -> Forgery | None:
        return self.strike

    def is_moment(self, now: "RoundView") -> bool:
        return now.attackers > now.stage.f
