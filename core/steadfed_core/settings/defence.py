"""The `defence` block, and how many vectors a defence needs."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, Positive, Section
from steadfed_core.settings.plugin import Plugin

# MDA searches 2^f subsets: a fraction of a second at this f, and twice as long for each one more.
_MDA_MAX_F = 16
# SMEA solves one matrix for each subset. This many entries in all, as for 5 of 25, take a second or two.
_SMEA_MAX_ENTRIES = 25_000_000

Tolerated = Annotated[int, Field(ge=0)]


class PlainRule(Section):
    kind: Literal[
        "mean", "median", "trimmed_mean", "krum", "multi_krum", "mda", "mean_around_median", "bulyan", "caf", "smea"
    ]


class GeometricMedian(Section):
    kind: Literal["geometric_median"] = "geometric_median"
    iterations: Count = 500
    smoothing: Positive | None = None


class CenteredClip(Section):
    kind: Literal["centered_clip"] = "centered_clip"
    iterations: Count = 3
    tau: Positive | None = None


class PlainPre(Section):
    kind: Literal["nnm", "arc", "equalize"]


class Bucketing(Section):
    kind: Literal["bucketing"] = "bucketing"
    size: Count = 2


class StaticClip(Section):
    kind: Literal["static_clip"] = "static_clip"
    radius: Positive = 2.0


Aggregator = Annotated[PlainRule | GeometricMedian | CenteredClip | Plugin, BY_KIND, BARE_KIND]
Pre = Annotated[PlainPre | Bucketing | StaticClip, BY_KIND, BARE_KIND]


class Defence(Section):
    f: Tolerated = 0
    pre: list[Pre] = Field(default_factory=list)
    aggregator: Aggregator = PlainRule(kind="trimmed_mean")
    full_f: Tolerated | None = None
    full_pre: list[Pre] | None = None
    over: Literal["cohort", "roster"] = "cohort"  # `roster` aggregates every client's last momentum


def vectors_needed(pre: Sequence[Pre], aggregator: Aggregator, f: int) -> int:
    """The fewest vectors with which every step sees more than 2f, where it needs that."""
    needed = {"mean": 1, "centered_clip": 1, "bulyan": 4 * f + 3}.get(aggregator.kind, 2 * f + 1)
    for step in reversed(pre):
        if isinstance(step, Bucketing):
            needed = (needed - 1) * step.size + 1
        elif not isinstance(step, StaticClip):
            needed = max(needed, 2 * f + 1)
    return needed


def points_left(pre: Sequence[Pre], n: int) -> int:
    """How many of n vectors reach the rule."""
    for step in pre:
        n = -(-n // step.size) if isinstance(step, Bucketing) else n
    return n


def largest_finishing_f(pre: Sequence[Pre], aggregator: Aggregator, n: int, f: int) -> int:
    """`f`, or less if the rule enumerates subsets and would take too long with it."""
    if aggregator.kind == "smea":
        n = points_left(pre, n)
        return next((k - 1 for k in range(1, f + 1) if math.comb(n, k) * (n - k) ** 2 > _SMEA_MAX_ENTRIES), f)
    return min(f, _MDA_MAX_F) if aggregator.kind == "mda" else f


def describe(pre: Sequence[Pre], aggregator: Aggregator) -> str:
    steps = [f"bucketing by {step.size}" if isinstance(step, Bucketing) else step.kind for step in pre]
    rule = aggregator.name if isinstance(aggregator, Plugin) else aggregator.kind
    return f"{rule} after {' and '.join(steps)}" if steps else rule
