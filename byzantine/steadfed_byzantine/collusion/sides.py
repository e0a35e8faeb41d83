"""A round's cohort by name, for attacks that plan every accomplice's reply at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import unit, units
from steadfed_core.deferred import Tensor, torch

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@dataclass(frozen=True)
class Sides:
    """Everyone's honest vector, less the round's `origin`, in float64. It has `honest` ones only if it knows all."""

    attackers: list[str]
    theirs: Tensor
    honest: list[str]
    others: Tensor
    origin: Tensor

    @classmethod
    def of(cls, now: "RoundView") -> "Sides":
        attackers = now.pool([note for note in now.notes if note.attacker])
        honest = [note for note in now.pool(now.notes) if not note.attacker]
        rows, count = now.stack(attackers + honest).double() - now.origin, len(attackers)
        names = [note.client for note in attackers + honest]
        return cls(names[:count], rows[:count], names[count:], rows[count:], now.origin)

    @cached_property
    def _fixed(self) -> tuple[Tensor, Tensor]:
        rows = units(torch.cat([self.others, self.origin[None]]))
        return rows, torch.linalg.pinv(rows @ rows.T, rtol=1e-10, hermitian=True)

    def unseen(self, vector: Tensor) -> Tensor:
        """The direction of its part at right angles to the others and the origin; zero if it has none."""
        rows, inverse = self._fixed
        rest = vector - inverse @ (rows @ vector) @ rows
        return unit(rest) if rest.norm() > 1e-4 * vector.norm() else rest * 0

    def mirrored(self, push: Tensor) -> Tensor:
        """`theirs` after a Householder reflection, which keeps every inner product and turns their sum to `push`.

        If all of `push` lies among the others, it reverses the sum.
        """
        normal = self.unseen(self.unseen(units(self.theirs).sum(dim=0)) - self.unseen(push))
        return self.theirs - 2 * torch.outer(self.theirs @ normal, normal)

    def turned(self, rows: Tensor, toward: Tensor, part: float) -> Tensor:
        """Rows that keep their lengths, and are turned that `part` of the way to a direction."""
        lengths: Tensor = rows.norm(dim=1, keepdim=True)
        return units((1 - part) * units(rows) + part * unit(toward)) * lengths


def planned(now: "RoundView", attack: Forgery, plan: Callable[["RoundView", Sides], Tensor]) -> Tensor:
    """This attacker's reply under a plan, which has a row for each of `theirs` and is made once a round."""
    sides = now.once(Sides, lambda: Sides.of(now))
    return now.origin + now.once(repr(attack), lambda: plan(now, sides))[sides.attackers.index(now.client.name)]
