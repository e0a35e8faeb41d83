"""An attack whose senders do not look alike."""

import math
from typing import TYPE_CHECKING, Any, Literal, final

from pydantic import Field

from steadfed_byzantine.attacks.base import AnyForgery, Disguise
from steadfed_byzantine.attacks.forgeries.adaptive import Adaptive
from steadfed_byzantine.attacks.tools import unit
from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import norm

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Hidden(Disguise):
    """As long as its honest vector, but only at `cosine` to its `strike`. The rest is its own noise, or that vector."""

    kind: Literal["hidden"] = "hidden"
    strike: AnyForgery = Adaptive(kind="adaptive_ipm")
    cosine: float = Field(default=0.3, gt=0, le=1)
    behind: Literal["noise", "honest"] = "noise"

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return [{}, {"strike": "drift", "behind": "honest"}]

    def forge(self, now: "RoundView") -> Tensor:
        push, own = self.push(now), now.own - now.origin
        cover = own if self.behind == "honest" else torch.randn(len(own), generator=now.own_generator()).to(own)
        across = unit(cover - (cover @ push) * push)
        return now.origin + norm(own) * (self.cosine * push + math.sqrt(1 - self.cosine**2) * across)
