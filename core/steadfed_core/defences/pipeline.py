"""A whole defence: pre-aggregators in order, and then a rule."""

from collections.abc import Sequence

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre import PreAggregator
from steadfed_core.defences.rules import Rule
from steadfed_core.deferred import Tensor
from steadfed_core.errors import InputError


def defend(
    vectors: Tensor,
    start: Tensor | None = None,
    *,
    pre: Sequence[PreAggregator],
    aggregator: Rule,
    f: int,
    rng: np.random.Generator,
) -> Tensor:
    """Maps finite (n, d) to (d,). `rng` shuffles buckets; `start` is where centered clipping begins."""
    if len(vectors) < (needed := vectors_needed(pre, aggregator, f)):
        raise InputError(
            f"{describe(pre, aggregator)} with f = {f} needs at least {needed} vectors, "
            f"but got {len(vectors)}. Lower f, or pass more vectors."
        )
    if (most := aggregator.largest_finishing_f(points_left(pre, len(vectors)), f)) < f:
        raise InputError(
            f"{aggregator.kind} would take too long with f = {f} among {len(vectors)} vectors. "
            f"Lower f to {most}, or use caf."
        )
    return combine(PointSet.of(vectors, start if aggregator.takes_start else None), pre, aggregator, f, rng)


def combine(
    points: PointSet, pre: Sequence[PreAggregator], aggregator: Rule, f: int, rng: np.random.Generator
) -> Tensor:
    """As `defend`, on points that are known to be enough."""
    for step in pre:
        points = step.apply(points, f, rng)
    return aggregator.combine(points, f)


def vectors_needed(pre: Sequence[PreAggregator], aggregator: Rule, f: int) -> int:
    """The fewest vectors with which every step sees as many as it needs."""
    needed = aggregator.vectors_needed(f)
    for step in reversed(pre):
        needed = step.vectors_needed(needed, f)
    return needed


def points_left(pre: Sequence[PreAggregator], n: int) -> int:
    """How many of n vectors reach the rule."""
    for step in pre:
        n = step.points_left(n)
    return n


def describe(pre: Sequence[PreAggregator], aggregator: Rule) -> str:
    return f"{aggregator.label} after {' and '.join(step.label for step in pre)}" if pre else aggregator.label
