"""The `defence` block, and how many vectors a defence needs."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, Positive, Section
from steadfed_core.settings.plugin import Plugin

# MDA searches 2^f subsets: a fraction of a second at this f, and twice as long for each one more.
MDA_MAX_F = 16

Tolerated = Annotated[int, Field(ge=0)]


class PlainRule(Section):
    kind: Literal["mean", "median", "trimmed_mean", "krum", "multi_krum", "mda"]


class GeometricMedian(Section):
    kind: Literal["geometric_median"] = "geometric_median"
    iterations: Count = 500
    smoothing: Positive | None = None


class CenteredClip(Section):
    kind: Literal["centered_clip"] = "centered_clip"
    iterations: Count = 3
    tau: Positive | None = None


class PlainPre(Section):
    kind: Literal["nnm", "arc"]


class Bucketing(Section):
    kind: Literal["bucketing"] = "bucketing"
    size: Count = 2


Aggregator = Annotated[PlainRule | GeometricMedian | CenteredClip | Plugin, BY_KIND, BARE_KIND]
Pre = Annotated[PlainPre | Bucketing, BY_KIND, BARE_KIND]


class Defence(Section):
    f: Tolerated = 0
    pre: list[Pre] = Field(default_factory=list)
    aggregator: Aggregator = PlainRule(kind="trimmed_mean")
    full_f: Tolerated | None = None
    full_pre: list[Pre] | None = None


def vectors_needed(pre: Sequence[Pre], aggregator: Aggregator, f: int) -> int:
    """The fewest vectors with which every step sees more than 2f, where it needs that."""
    needed = 1 if aggregator.kind in ("mean", "centered_clip") else 2 * f + 1
    for step in reversed(pre):
        needed = (needed - 1) * step.size + 1 if isinstance(step, Bucketing) else max(needed, 2 * f + 1)
    return needed


def describe(pre: Sequence[Pre], aggregator: Aggregator) -> str:
    steps = [f"bucketing by {step.size}" if isinstance(step, Bucketing) else step.kind for step in pre]
    rule = aggregator.name if isinstance(aggregator, Plugin) else aggregator.kind
    return f"{rule} after {' and '.join(steps)}" if steps else rule
