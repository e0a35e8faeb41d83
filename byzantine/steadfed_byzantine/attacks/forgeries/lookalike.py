"""An attack that no length, distance or angle among a round's replies can show."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import AnyForgery, Disguise
from steadfed_byzantine.attacks.forgeries.drift import Drift
from steadfed_byzantine.attacks.tools import unit
from steadfed_byzantine.collusion.sides import Sides
from steadfed_core.deferred import Tensor, torch

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Lookalike(Disguise):
    """The attackers' honest vectors in a mirror that keeps everyone else's, and turns their sum toward the `strike`."""

    kind: Literal["lookalike"] = "lookalike"
    strike: AnyForgery = Drift()

    def forge(self, now: "RoundView") -> Tensor:
        sides = now.once(Sides, lambda: Sides.of(now))
        return sides.reply(now, now.once(repr(self), lambda: mirrored(sides, now.origin, self.push(now))))


def mirrored(sides: Sides, origin: Tensor, push: Tensor) -> Tensor:
    """A Householder reflection of `sides.theirs` that fixes the others and the origin, so every inner product stays."""
    fixed = torch.stack([unit(row) for row in (*sides.others, origin)])
    inverse = torch.linalg.pinv(fixed @ fixed.T, rtol=1e-10, hermitian=True)

    def free(vector: Tensor) -> Tensor:
        rest = vector - inverse @ (fixed @ vector) @ fixed
        return unit(rest) if rest.norm() > 1e-6 * vector.norm() else rest * 0

    # Unit vectors, since clipping and a rule give a long one no more say.
    total = torch.stack([unit(row) for row in sides.theirs]).sum(dim=0)
    normal = free(free(total) - free(push))
    return sides.theirs - 2 * torch.outer(sides.theirs @ normal, normal)
