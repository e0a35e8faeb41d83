"""How an attacker is configured. Nothing here imports torch."""

from typing import Annotated, Literal

from pydantic import Field

from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, Positive, Section, suggest
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema


class Alie(Section):
    kind: Literal["alie"] = "alie"
    z: float | Literal["auto"] = 1.5


class Ipm(Section):
    kind: Literal["ipm"] = "ipm"
    scale: float = 2.0


class OwnMultiple(Section):
    kind: Literal["noise", "scaling"]
    scale: float = 10.0


class Bounded(Section):
    kind: Literal["min_max", "min_sum"]
    direction: Literal["deviation", "unit", "sign"] = "deviation"


class Adaptive(Section):
    kind: Literal["adaptive_alie", "adaptive_ipm"]
    sign: Literal["both", "positive", "negative"] = "both"


class MimicSearch(Section):
    kind: Literal["mimic_search"] = "mimic_search"
    warmup: int = Field(default=1, ge=1, le=100)


class Rop(Section):
    kind: Literal["rop"] = "rop"
    angle: float = 270.0  # degrees


class PlainAttack(Section):
    kind: Literal["mimic", "sign_flip", "shift_back", "fang_trim", "fang_krum", "inside_radius", "inflate_radius"]


# Those that replace the vector, and so can wait for their moment.
_Forgery = Alie | Ipm | OwnMultiple | Bounded | Adaptive | MimicSearch | Rop | PlainAttack | Plugin
Forgery = Annotated[_Forgery, BY_KIND, BARE_KIND]


class FullRoundsOnly(Section):
    kind: Literal["full_rounds_only"] = "full_rounds_only"
    strike: Forgery = Adaptive(kind="adaptive_alie", sign="negative")


class MajorityOnly(Section):
    kind: Literal["majority_only"] = "majority_only"
    strike: Forgery = Ipm(scale=1000)


class Withhold(Section):
    kind: Literal["withhold"] = "withhold"
    strike: Forgery | None = Ipm(scale=1000)  # in a cohort with more than f of them


class LabelFlip(Section):
    kind: Literal["label_flip"] = "label_flip"


class Backdoor(Section):
    kind: Literal["backdoor"] = "backdoor"
    target: str | None = None  # by default the first class
    fraction: float = Field(default=0.32, gt=0, le=1)
    size: Count | None = None
    value: float = Field(default=3.0, ge=-1e6, le=1e6)
    boost: Positive = 1.0

    def class_index(self, schema: Schema) -> int:
        return 0 if self.target is None else list(schema.classes or ()).index(self.target)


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


Attack = Annotated[
    _Forgery | FullRoundsOnly | MajorityOnly | Withhold | LabelFlip | Backdoor | ProtocolAttack, BY_KIND, BARE_KIND
]

_SOLITARY = ("noise", "scaling", "sign_flip")
_AIMED = ("adaptive_alie", "adaptive_ipm", "rop", "inside_radius", "inflate_radius")


class Strategy(Section):
    attack: Attack
    knowledge: Literal["own", "colluders", "all"] = "colluders"
    summary: Literal["honest", "huge", "tiny"] = "honest"  # what it claims of its columns' scale

    @property
    def forgery(self) -> _Forgery | None:
        """How it replaces its vector, when it does."""
        attack = self.attack
        if isinstance(attack, FullRoundsOnly | MajorityOnly | Withhold):
            return attack.strike
        return None if isinstance(attack, LabelFlip | Backdoor | ProtocolAttack) else attack

    @property
    def reads_vectors(self) -> bool:
        return self.forgery is not None and self.forgery.kind not in (*_SOLITARY, "shift_back")

    @property
    def reads_context(self) -> bool:
        """Whether it needs to know where the coordinator clips."""
        return self.forgery is not None and self.forgery.kind in _AIMED

    @property
    def colludes(self) -> bool:
        """Whether it waits to learn who else was sampled."""
        counts = self.attack.kind in ("shift_back", "majority_only", "withhold")
        timed_shift = self.forgery is not None and self.forgery.kind == "shift_back"
        return self.knowledge != "own" and (self.reads_vectors or counts or timed_shift)

    def unfit_for(self, schema: Schema) -> str | None:
        attack = self.attack
        if isinstance(attack, LabelFlip | Backdoor) and schema.classes is None:
            return f"{attack.kind} needs classes, but the task is regression.\nUse sign_flip."
        if isinstance(attack, Backdoor) and attack.target is not None and attack.target not in (schema.classes or ()):
            return f"the backdoor's target {attack.target} is no class.\n{suggest(attack.target, schema.classes or ())}"
        return None
