"""How an attacker is configured: its attack, and what it may know."""

from typing import Annotated, Literal

from steadfed_byzantine import attacks
from steadfed_byzantine.attacks import forgeries
from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.triggered import Triggered
from steadfed_byzantine.protocol import replies, streams
from steadfed_core.settings.base import Section
from steadfed_core.settings.schema import Schema
from steadfed_core.settings.variant import Family

ATTACKS = Family(Attack, vars(forgeries) | vars(attacks) | vars(replies) | vars(streams))


class Strategy(Section):
    attack: Annotated[Attack, ATTACKS]
    knowledge: Literal["own", "colluders", "all"] = "colluders"
    summary: Literal["honest", "huge", "tiny"] = "honest"  # what it claims of its columns' scale

    @property
    def forgery(self) -> Forgery | None:
        return self.attack.forgery

    @property
    def forgeries(self) -> list[Forgery]:
        """That, and the attacks inside it."""
        return [] if self.forgery is None else self.forgery.parts

    @property
    def backdoor(self) -> Triggered | None:
        return next((each for each in (self.attack, *self.forgeries) if isinstance(each, Triggered)), None)

    def unfit_for(self, schema: Schema) -> str | None:
        """Why it cannot attack such data, and what to do instead."""
        return next(filter(None, (each.unfit_for(schema) for each in (self.attack, *self.forgeries))), None)

    @property
    def reads_vectors(self) -> bool:
        return any(each.reads_vectors for each in self.forgeries)

    @property
    def reads_context(self) -> bool:
        return any(each.reads_context for each in self.forgeries)

    @property
    def rounds_kept(self) -> int:
        return max((each.rounds_kept for each in self.forgeries), default=0)

    @property
    def colludes(self) -> bool:
        """Whether it waits to learn who else was sampled."""
        counts = any(each.counts_accomplices for each in (self.attack, *self.forgeries))
        return self.knowledge != "own" and (self.reads_vectors or counts)
