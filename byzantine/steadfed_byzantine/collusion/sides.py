"""A round's cohort by name, for attacks that plan every accomplice's reply at once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@dataclass(frozen=True)
class Sides:
    """Everyone's honest vector, less the round's origin, in float64. It has `honest` ones only if it knows all."""

    attackers: list[str]
    theirs: Tensor
    honest: list[str]
    others: Tensor

    @classmethod
    def of(cls, now: "RoundView") -> "Sides":
        attackers = now.pool([note for note in now.notes if note.attacker])
        honest = [note for note in now.pool(now.notes) if not note.attacker]
        rows, count = now.stack(attackers + honest).double() - now.origin, len(attackers)
        return cls([note.client for note in attackers], rows[:count], [note.client for note in honest], rows[count:])

    def reply(self, now: "RoundView", planned: Tensor) -> Tensor:
        """This attacker's part of a plan that has a row for each of `theirs`."""
        return now.origin + planned[self.attackers.index(now.client.name)]
