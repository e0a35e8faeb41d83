"""An attack that clipping does not notice."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import unit
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView

_JUST_INSIDE = 0.99


@final
class InsideRadius(Forgery):
    """Against where training is heading, just short of the radius."""

    kind: Literal["inside_radius"] = "inside_radius"
    reads_context: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        return now.centre - _JUST_INSIDE * now.reach * unit(now.heading)
