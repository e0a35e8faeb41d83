"""An attack on the clipping radius."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import strongest, unit
from steadfed_core.deferred import Tensor
from steadfed_core.vectors import norm

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView

_FAR_OUTSIDE = 1000.0


@final
class InflateRadius(Forgery):
    """Radii follow ‖g‖ or the replies' norms, so it lengthens both. Unclipped, it must also pass the rule."""

    kind: Literal["inflate_radius"] = "inflate_radius"
    reads_context: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        ahead = now.reach * unit(now.heading)
        if now.radius is not None:
            return now.centre + _FAR_OUTSIDE * ahead
        return now.centre + ahead * strongest(lambda strength: norm(now.outcome(now.centre + strength * ahead).g), [1])
