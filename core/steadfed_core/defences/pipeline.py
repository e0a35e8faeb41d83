"""A whole defence: pre-aggregators in order, and then a rule."""

from collections.abc import Iterator, Sequence

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre import PreAggregator
from steadfed_core.defences.rules import Rule
from steadfed_core.deferred import Tensor
from steadfed_core.errors import InputError

_BLOCKS = 256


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


def defend_in_blocks(
    vectors: Tensor,
    start: Tensor | None,
    *,
    pre: Sequence[PreAggregator],
    aggregator: Rule,
    f: int,
    rng: np.random.Generator,
) -> Iterator[tuple[slice, Tensor]]:
    """The result of `defend`, some columns at a time. Those of `start` may be overwritten once they are given.

    The vectors are known to be enough, and the rule is built in.
    """
    points, d = PointSet.of(vectors, start if aggregator.takes_start else None), vectors.shape[1]
    for step in pre:
        points = step.apply(points, f, rng)
    for at in range(0, d, width := -(-d // _BLOCKS)):
        columns = slice(at, at + width)
        yield columns, aggregator.combine(points.columns(columns), f)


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
