"""How an attacker is configured: its attack, and what it may know."""

from typing import Annotated, Literal

from steadfed_byzantine import attacks
from steadfed_byzantine.attacks import forgeries
from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.protocol import replies, streams
from steadfed_core.settings.base import Section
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
    def reads_vectors(self) -> bool:
        return self.forgery is not None and self.forgery.reads_vectors

    @property
    def reads_context(self) -> bool:
        return self.forgery is not None and self.forgery.reads_context

    @property
    def rounds_kept(self) -> int:
        return 0 if self.forgery is None else self.forgery.rounds_kept

    @property
    def colludes(self) -> bool:
        """Whether it waits to learn who else was sampled."""
        counts = any(each.counts_accomplices for each in (self.attack, self.forgery) if each is not None)
        return self.knowledge != "own" and (self.reads_vectors or counts)
