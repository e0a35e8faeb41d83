"""The coordinator's file, and the part of it that clients are told."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, field_validator

from steadfed_core.compressors import AnyCompressor, NoCompression
from steadfed_core.compressors.base import Codec
from steadfed_core.compressors.dense import Dense
from steadfed_core.defences.pipeline import defend, vectors_needed
from steadfed_core.defences.pre import PreAggregator
from steadfed_core.defences.rules import Mean, Rule
from steadfed_core.deferred import Tensor
from steadfed_core.methods import AnyMethod
from steadfed_core.methods.values import RoundKind
from steadfed_core.metrics import AnyMetric, Metric
from steadfed_core.problems import Problem, problem_of
from steadfed_core.settings.base import Count, Section, added
from steadfed_core.settings.cohort import Cohort
from steadfed_core.settings.defence import Defence
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.privacy import Allowance, Privacy
from steadfed_core.settings.schema import Scaling, Schema
from steadfed_core.settings.variant import plugins_of

SETTINGS_FORMAT = 1
MAX_NAME_LENGTH = 200


def check_name(name: str) -> str:
    visible = name.replace("\u200c", "").replace("\u200d", "")  # joiners belong to some scripts
    if not visible or len(name) > MAX_NAME_LENGTH or not visible.isprintable():
        raise ValueError(f"a client's name needs 1 to {MAX_NAME_LENGTH} printable characters: {name[:40]!r}")
    return name


Name = Annotated[str, AfterValidator(check_name)]
WireType = Literal["float32", "bfloat16"]


Metrics = Annotated[list[AnyMetric], Field(min_length=1)]


class _Learning:
    """What follows from the keys that a coordinator's file and a plan both have."""

    if TYPE_CHECKING:
        data: Schema
        model: Model
        metrics: Metrics | None

    @property
    def problem(self) -> Problem:
        return problem_of(self.data, self.model)

    @property
    def measured(self) -> list[Metric]:
        return self.metrics or [self.problem.default_metric]

    @property
    def headline(self) -> Metric:
        return self.measured[0]


class Training(Section):
    """The keys that an experiment file and a coordinator's file share."""

    format: Count = SETTINGS_FORMAT
    seed: int = Field(default=0, ge=0, lt=2**63)
    rounds: Count
    threads: int = Field(default=1, ge=1, le=1024)
    evaluate_every: Count | None = None
    model: Model
    method: AnyMethod
    cohort: Cohort = Cohort()
    defence: Defence = Defence()
    compression: AnyCompressor = NoCompression()
    wire_type: WireType = "float32"
    metrics: Metrics | None = added(None)
    final_fit: bool = added(False)
    privacy: Privacy | None = added(None)
    start_from: Path | None = added(None)
    patience: Count | None = added(None)

    @property
    def has_final_fit(self) -> bool:
        """It needs the run's length beforehand, so it gives way to `patience`."""
        return self.final_fit and self.patience is None

    @property
    def scored_round(self) -> int:
        """The last round after which test rows are scored. Under `final_fit`, the rounds after it train on them too."""
        return max(1, self.rounds - max(1, self.rounds * 3 // 10)) if self.has_final_fit else self.rounds

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value > SETTINGS_FORMAT:
            raise ValueError(f"this release reads formats up to {SETTINGS_FORMAT}; upgrade steadfed")
        return value

    @property
    def plugins(self) -> list[Plugin]:
        """The user's code that these settings name."""
        backbone = [self.model.backbone] if isinstance(self.model.backbone, Plugin) else []
        return backbone + plugins_of([self.defence.aggregator, self.method, self.compression, *(self.metrics or ())])


class Plan(Section, _Learning):
    """What a client needs in order to answer tasks."""

    run_id: str
    seed: int = Field(ge=0, lt=2**63)
    threads: int = Field(ge=1, le=1024)
    deadline: float
    data: Schema
    model: Model
    method: AnyMethod
    compression: AnyCompressor
    wire_type: WireType = "float32"
    metrics: Metrics | None = added(None)
    fingerprint: str | None = None  # of a custom backbone's layout, or of a pretrained one's files
    frozen_hash: str | None = added(None)  # of a custom backbone's frozen weights
    test_rows_join_after: Count | None = added(None)  # that round, under `final_fit`
    privacy: Allowance | None = added(None)
    validates: bool = added(False)  # under `patience`: sites hold some training rows out, and report their loss

    def with_scaling(self, scaling: Scaling | None) -> "Plan":
        return self.model_copy(update={"data": self.data.with_scaling(scaling)})

    @property
    def plugins(self) -> list[Plugin]:
        """The classes that a site must have named itself before it imports them."""
        return plugins_of([self.method, self.compression, *(self.metrics or ())])

    def codec(self, d: int, kind: RoundKind, mask_seed: int) -> Codec:
        half = self.wire_type == "bfloat16"
        return Dense(d, half) if kind.is_full else self.compression.codec(d, mask_seed, half=half)

    def change_codec(self, count: int, *, masked: bool) -> Codec | None:
        """How a step goes down, if it is rounded. A method that looks back needs its full rounds exact."""
        return None if self.method.looks_back and not masked else self.compression.change_codec(count)

    @property
    def rounds_changes(self) -> bool:
        return self.compression.change_codec(1) is not None


@dataclass(frozen=True)
class Stage:
    """The cohort and defence of one sort of round, with the defaults filled in."""

    size: int
    quorum: int
    f: int
    pre: list[PreAggregator]
    aggregator: Rule

    @property
    def vectors_needed(self) -> int:
        return vectors_needed(self.pre, self.aggregator, self.f)

    def defence(self, rng: np.random.Generator) -> Callable[[Tensor, Tensor | None], Tensor]:
        """From the vectors, and where an iterating rule starts, to one vector. `rng` shuffles buckets."""
        return partial(defend, pre=self.pre, aggregator=self.aggregator, f=self.f, rng=rng)


class Federation(Training, _Learning):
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
        return self.method.has_full_rounds or self.defence.over == "roster"

    def usual_stage(self) -> Stage:
        cohort, defence = self.cohort, self.defence
        size = sum(cohort.groups.values()) if cohort.groups else cohort.size or len(self.names)
        quorum = cohort.quorum or size // 2 + 1
        # Over the roster, it is the full stage's defence that does the work.
        if not self.method.defends_usual_rounds or defence.over == "roster":
            return Stage(size, quorum, 0, [], Mean())
        return Stage(size, quorum, defence.f, defence.pre, defence.aggregator)

    def full_stage(self) -> Stage:
        """For full and opening rounds. `f` and a stated quorum scale with the cohort."""
        usual, defence = self.usual_stage(), self.defence
        size = self.cohort.full_size or len(self.names)
        quorum = -(-usual.quorum * size // usual.size) if self.cohort.quorum else size // 2 + 1
        f = defence.f * size // usual.size if defence.full_f is None else defence.full_f
        pre = self.method.full_round_steps(defence.pre, f) if defence.full_pre is None else defence.full_pre
        return Stage(size, quorum, f, pre, defence.aggregator)

    def sampling_stage(self, kind: RoundKind) -> Stage:
        """The one that sets a round's cohort and quorum."""
        return self.full_stage() if kind.is_full else self.usual_stage()

    def aggregating_stage(self, kind: RoundKind) -> Stage:
        """The one that defends it."""
        return self.full_stage() if self.defence.over == "roster" else self.sampling_stage(kind)

    def plan(self, run_id: str, fingerprint: str | None = None, frozen_hash: str | None = None) -> Plan:
        """It leaves out a custom backbone's name and options, and a folder's path: those are each site's to give."""
        backbone = Plugin(name="") if isinstance(self.model.backbone, Plugin) else self.model.backbone
        backbone = backbone.for_sites() if isinstance(backbone, Pretrained) else backbone
        return Plan(
            run_id=run_id,
            seed=self.seed,
            threads=self.threads,
            deadline=self.cohort.deadline,
            data=self.data,
            model=self.model.model_copy(update={"backbone": backbone}),
            fingerprint=fingerprint,
            frozen_hash=frozen_hash,
            method=self.method,
            compression=self.compression,
            wire_type=self.wire_type,
            metrics=self.metrics,
            test_rows_join_after=self.scored_round if self.has_final_fit else None,
            privacy=self.privacy and self.privacy.allowance(self),
            validates=self.patience is not None,
        )
