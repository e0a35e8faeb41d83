"""Gaussian noise."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import norm

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Noise(Forgery):
    """Noise that is `scale` times as long as its own honest vector."""

    kind: Literal["noise"] = "noise"
    scale: float = 10.0
    reads_vectors: ClassVar[bool] = False
    is_individual: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        draws = torch.randn(len(now.own), generator=now.own_generator()).to(now.own)
        return self.scale * norm(now.own) / math.sqrt(len(now.own)) * draws
