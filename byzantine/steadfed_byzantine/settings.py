"""How an attacker is configured. Nothing here imports torch."""

from typing import Annotated, Literal

from steadfed_core.settings.base import BARE_KIND, BY_KIND, Section
from steadfed_core.settings.plugin import Plugin


class Alie(Section):
    kind: Literal["alie"] = "alie"
    z: float | Literal["auto"] = 1.5


class Ipm(Section):
    kind: Literal["ipm"] = "ipm"
    scale: float = 2.0


class PlainAttack(Section):
    kind: Literal["mimic", "sign_flip", "label_flip", "shift_back"]


class ProtocolAttack(Section):
    kind: Literal[
        "silent",
        "not_finite",
        "wrong_length",
        "oversized",
        "endless",
        "trickle",
        "never_read",
        "replay",
        "unsolicited",
        "garbage",
        "reconnect_flood",
        "absurd_metrics",
        "absurd_names",
    ]


Attack = Annotated[Alie | Ipm | PlainAttack | ProtocolAttack | Plugin, BY_KIND, BARE_KIND]


class Strategy(Section):
    attack: Attack
    knowledge: Literal["own", "colluders", "all"] = "colluders"
    summary: Literal["honest", "huge", "tiny"] = "honest"  # what it claims of its columns' scale

    @property
    def colludes(self) -> bool:
        """Whether it waits to learn who else was sampled."""
        return self.knowledge != "own" and self.attack.kind in ("alie", "ipm", "mimic", "shift_back", "custom")

    @property
    def reads_honest_vectors(self) -> bool:
        return self.knowledge == "all" and self.attack.kind in ("alie", "ipm", "mimic", "custom")
