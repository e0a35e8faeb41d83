"""Several attacks at once."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from pydantic import Field

from steadfed_byzantine.attacks.base import AnyForgery, Forgery
from steadfed_byzantine.attacks.forgeries.adaptive import Adaptive
from steadfed_byzantine.attacks.forgeries.drift import Drift
from steadfed_byzantine.attacks.forgeries.hidden import Hidden
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Camps(Forgery):
    """The attackers share out the `strikes` evenly. By default a loud camp draws the eye from two quieter ones."""

    kind: Literal["camps"] = "camps"
    strikes: list[AnyForgery] = Field(
        default=[
            Drift(direction="random"),
            Hidden(strike=Drift(), cosine=0.8, behind="honest"),
            Hidden(strike=Adaptive(kind="adaptive_alie", sign="negative"), cosine=0.8, behind="honest"),
        ],
        min_length=1,
    )
    reads_vectors: ClassVar[bool] = False
    is_individual: ClassVar[bool] = True

    @property
    def parts(self) -> list[Forgery]:
        return [self, *(part for strike in self.strikes for part in strike.parts)]

    def _strike(self, now: "RoundView") -> Forgery:
        return self.strikes[now.place % len(self.strikes)]

    def is_moment(self, now: "RoundView") -> bool:
        return self._strike(now).is_moment(now)

    def forge(self, now: "RoundView") -> Tensor:
        return now.forged(self._strike(now))
