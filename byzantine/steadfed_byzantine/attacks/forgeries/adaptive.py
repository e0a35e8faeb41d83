"""ALIE and IPM, at the strength that does the configured defence most harm."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import moments, strongest
from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import added

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView

_SIGNS = {"both": (-1, 1), "positive": (1,), "negative": (-1,)}


@final
class Adaptive(Forgery):
    """Works on the honest vectors as the defence gets them, and moves its result farthest from their mean."""

    kind: Literal["adaptive_alie", "adaptive_ipm"]
    sign: Literal["both", "positive", "negative"] = "both"
    search: Literal["fine", "coarse"] = added("fine")
    reads_context: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        mean, deviation = moments(now.clipped_others)
        start, line = {"adaptive_alie": (mean, deviation), "adaptive_ipm": (mean * 0, -mean)}[self.kind]
        signs, coarse = _SIGNS[self.sign], self.search == "coarse"
        return start + line * strongest(now.harm_along(start, line), signs, coarse=coarse)

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return [{}, {"sign": "negative"}] if kind == "adaptive_alie" else [{}]
