"""Shifting back. Source: Malinovsky, Richtárik, Horváth and Gorbunov, NeurIPS 2024."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class ShiftBack(Forgery):
    """Once attackers are a cohort's majority, whatever makes the next step return to the initial model."""

    kind: Literal["shift_back"] = "shift_back"
    reads_vectors: ClassVar[bool] = False
    counts_accomplices: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        update, method = now.update, now.client.plan.method
        return now.masked(method.reply_toward(now.client.resources.initial_x, update.kind, update.point))

    def is_moment(self, now: "RoundView") -> bool:
        return now.has_majority
