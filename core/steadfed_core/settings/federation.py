"""The coordinator's file, and the part of it that clients are told."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from steadfed_core.settings.base import Count, Section
from steadfed_core.settings.defence import Aggregator, Defence, PlainPre, PlainRule, Pre, vectors_needed
from steadfed_core.settings.method import Cohort, Compression, Marina, Method, Momentum, NoCompression, RandK
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Scaling, Schema

SETTINGS_FORMAT = 1
MAX_NAME_LENGTH = 200


def check_name(name: str) -> str:
    visible = name.replace("\u200c", "").replace("\u200d", "")  # joiners belong to some scripts
    if not visible or len(name) > MAX_NAME_LENGTH or not visible.isprintable():
        raise ValueError(f"a client's name needs 1 to {MAX_NAME_LENGTH} printable characters: {name[:40]!r}")
    return name


Name = Annotated[str, AfterValidator(check_name)]
WireType = Literal["float32", "bfloat16"]


class Training(Section):
    """The keys that an experiment file and a coordinator's file share."""

    format: Count = SETTINGS_FORMAT
    seed: int = Field(default=0, ge=0, lt=2**63)
    rounds: Count
    threads: int = Field(default=1, ge=1, le=1024)
    evaluate_every: Count | None = None
    model: Model
    method: Method
    cohort: Cohort = Cohort()
    defence: Defence = Defence()
    compression: Compression = NoCompression()
    wire_type: WireType = "float32"

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value > SETTINGS_FORMAT:
            raise ValueError(f"this release reads formats up to {SETTINGS_FORMAT}; upgrade steadfed")
        return value


class Plan(Section):
    """What a client needs in order to answer tasks."""

    run_id: str
    seed: int = Field(ge=0, lt=2**63)
    threads: int = Field(ge=1, le=1024)
    deadline: float
    data: Schema
    model: Model
    method: Method
    compression: Compression
    wire_type: WireType = "float32"
    fingerprint: str | None = None  # of a custom backbone

    def with_scaling(self, scaling: Scaling | None) -> "Plan":
        return self.model_copy(update={"data": self.data.with_scaling(scaling)})

    @property
    def dense_momentum(self) -> bool:
        """Whether replies estimate the aggregate itself, so that clipping is centred on it."""
        return isinstance(self.method, Momentum) and isinstance(self.compression, NoCompression)

    @property
    def shared_mask(self) -> bool:
        return isinstance(self.compression, RandK) and self.compression.shared_mask


@dataclass(frozen=True)
class Stage:
    """The cohort and defence of one sort of round, with the defaults filled in."""

    size: int
    quorum: int
    f: int
    pre: list[Pre]
    aggregator: Aggregator

    @property
    def vectors_needed(self) -> int:
        return vectors_needed(self.pre, self.aggregator, self.f)


class Federation(Training):
    roster: dict[str, Annotated[list[Name], Field(min_length=1)]] = Field(min_length=1)
    data: Schema = Field(alias="schema")

    @field_validator("roster", mode="before")
    @classmethod
    def _one_group(cls, value: Any) -> Any:
        return {"default": value} if isinstance(value, list) else value

    @property
    def names(self) -> list[str]:
        return [name for members in self.roster.values() for name in members]

    @property
    def has_full_rounds(self) -> bool:
        return isinstance(self.method, Marina) or self.method.clip is not None or self.defence.over == "roster"

    def usual_stage(self) -> Stage:
        cohort, defence = self.cohort, self.defence
        size = sum(cohort.groups.values()) if cohort.groups else cohort.size or len(self.names)
        quorum = cohort.quorum or size // 2 + 1
        # Over the roster, it is the full stage's defence that does the work.
        if (isinstance(self.method, Marina) and self.method.plus) or defence.over == "roster":
            return Stage(size, quorum, 0, [], PlainRule(kind="mean"))
        return Stage(size, quorum, defence.f, defence.pre, defence.aggregator)

    def full_stage(self) -> Stage:
        """For full and opening rounds. `f` and a stated quorum scale with the cohort."""
        usual, defence = self.usual_stage(), self.defence
        size = self.cohort.full_size or len(self.names)
        quorum = -(-usual.quorum * size // usual.size) if self.cohort.quorum else size // 2 + 1
        f = defence.f * size // usual.size if defence.full_f is None else defence.full_f
        pre = defence.pre if defence.full_pre is None else defence.full_pre
        # Between full rounds a clipped `marina` can only correct g, so forged short vectors there would stall it.
        steered_by_full_rounds = isinstance(self.method, Marina) and self.method.clip is not None
        kinds = {step.kind for step in pre}
        if defence.full_pre is None and steered_by_full_rounds and f and "nnm" in kinds and "equalize" not in kinds:
            pre = [PlainPre(kind="equalize"), *pre]
        return Stage(size, quorum, f, pre, defence.aggregator)

    def aggregating_stage(self, *, full_round: bool) -> Stage:
        return self.full_stage() if full_round or self.defence.over == "roster" else self.usual_stage()

    def plan(self, run_id: str, fingerprint: str | None = None) -> Plan:
        """It names no code: not a custom backbone, and not its options."""
        custom = isinstance(self.model.backbone, Plugin)
        return Plan(
            run_id=run_id,
            seed=self.seed,
            threads=self.threads,
            deadline=self.cohort.deadline,
            data=self.data,
            model=self.model.model_copy(update={"backbone": Plugin(name="")}) if custom else self.model,
            fingerprint=fingerprint,
            method=self.method,
            compression=self.compression,
            wire_type=self.wire_type,
        )
