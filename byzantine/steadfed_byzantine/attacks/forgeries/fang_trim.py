"""An attack on the trimmed mean. Source: Fang, Cao, Jia and Gong, USENIX Security 2020."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor, torch

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class FangTrim(Forgery):
    """Just outside the honest range, against the sign of the mean, by a random factor of up to 2."""

    kind: Literal["fang_trim"] = "fang_trim"
    is_individual: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        honest, draws = now.with_spread, torch.rand(len(now.own), generator=now.own_generator()).to(now.own)
        rising = honest.double().mean(dim=0) > 0
        edge = torch.where(rising, honest.amin(dim=0), honest.amax(dim=0)).double()
        outward = torch.where(rising == (edge > 0), edge / 2, edge * 2)
        return edge + draws * (outward - edge)
