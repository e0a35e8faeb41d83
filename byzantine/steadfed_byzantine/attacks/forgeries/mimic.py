"""Mimicry."""

from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Mimic(Forgery):
    """A copy of the first honest vector."""

    kind: Literal["mimic"] = "mimic"

    def forge(self, now: "RoundView") -> Tensor:
        return now.stack(now.pool(now.notes)[:1])[0].double()
