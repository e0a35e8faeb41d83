"""What every attack is."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from steadfed_byzantine.attacks.tools import unit
from steadfed_core.deferred import Tensor
from steadfed_core.settings.schema import Schema
from steadfed_core.settings.variant import Family, Variant

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView
    from steadfed_worker.learning.examples import Examples


class Attack(Variant):
    """What a Byzantine client does instead of answering honestly. By default it does nothing."""

    counts_accomplices: ClassVar[bool] = False  # whether it acts on how many of them were sampled
    poisons: ClassVar[bool] = False  # then its own vector is no honest one
    declines: ClassVar[bool] = False  # whether it sends an empty reply when it does not forge
    needs_network: ClassVar[bool] = False

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        """The options with which `stress` tries it by default: one mapping for each row of the results."""
        return [{}]

    @property
    def forgery(self) -> "Forgery | None":
        """How it replaces its vector, when it does."""
        return None

    def is_moment(self, now: "RoundView") -> bool:
        """Whether it forges in this round."""
        return True

    def poison(self, schema: Schema, train: "Examples") -> "Examples":
        """Its training rows."""
        return train

    def unfit_for(self, schema: Schema) -> str | None:
        """Why it cannot attack such data, and what to do instead."""
        if self.poisons and schema.classes is None:
            return f"{self.kind} needs classes, but the task is regression.\nUse sign_flip."
        return None


class Forgery(Attack):
    """An attack that replaces the vector."""

    reads_vectors: ClassVar[bool] = True  # of other clients
    reads_context: ClassVar[bool] = False  # whether it needs to know where the coordinator clips
    is_individual: ClassVar[bool] = False  # it uses its own vector or draws, so accomplices send different ones

    @abstractmethod
    def forge(self, now: "RoundView") -> Tensor:
        """The float64 vector to send, in the coordinates of `now.own`."""

    @property
    def forgery(self) -> "Forgery":
        return self

    @property
    def rounds_kept(self) -> int:
        """How many of the first rounds' vectors it needs for good."""
        return 0

    @property
    def parts(self) -> "list[Forgery]":
        """Itself, and the attacks inside it."""
        return [self]


# `forgeries` fills it, as some of its members hold another.
FORGERIES = Family(Forgery, {})  # type: ignore[type-abstract]
AnyForgery = Annotated[Forgery, FORGERIES]


class Disguise(Forgery):
    """Another attack, its `strike`, in a form that is harder to tell from honest replies."""

    strike: AnyForgery
    reads_context: ClassVar[bool] = True
    is_individual: ClassVar[bool] = True

    @property
    def parts(self) -> list[Forgery]:
        return [self, *self.strike.parts]

    def is_moment(self, now: "RoundView") -> bool:
        return self.strike.is_moment(now)

    def push(self, now: "RoundView") -> Tensor:
        """The strike's direction as the defence would see it."""
        return unit(now.forged(self.strike) - now.origin)
