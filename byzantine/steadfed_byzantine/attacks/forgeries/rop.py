"""Relocated orthogonal perturbation. Source: Özfatura, Özfatura, Küpçü and Gündüz, IEEE TIFS 2024."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import unit
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Rop(Forgery):
    """A step of one radius from the clipping's centre, at `angle` degrees to where training is heading."""

    kind: Literal["rop"] = "rop"
    angle: float = 270.0
    reads_context: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        reference, angle = unit(0.9 * now.heading + 0.1 * now.honest_mean), math.radians(self.angle)
        across = unit(1 - reference.sum() * reference)
        return now.centre + now.reach * (across * math.sin(angle) + reference * math.cos(angle))
