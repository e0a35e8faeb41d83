"""Runs a configured defence."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from steadfed_core.defences import rules, spectral
from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre import arc, bucketing, equalize, nnm, static_clip
from steadfed_core.errors import InputError
from steadfed_core.settings.defence import (
    Aggregator,
    Bucketing,
    CenteredClip,
    GeometricMedian,
    Pre,
    StaticClip,
    describe,
    largest_finishing_f,
    vectors_needed,
)
from steadfed_core.settings.plugin import Plugin


def defend(
    vectors: Tensor,
    *,
    pre: Sequence[Pre],
    aggregator: Aggregator,
    f: int,
    rng: np.random.Generator,
    start: Tensor | None = None,
) -> Tensor:
    """Maps finite (n, d) to (d,). `rng` shuffles buckets; `start` is where centered clipping begins."""
    if len(vectors) < (needed := vectors_needed(pre, aggregator, f)):
        raise InputError(
            f"{describe(pre, aggregator)} with f = {f} needs at least {needed} vectors, "
            f"but got {len(vectors)}. Lower f, or pass more vectors."
        )
    if (most := largest_finishing_f(pre, aggregator, len(vectors), f)) < f:
        raise InputError(
            f"{aggregator.kind} would take too long with f = {f} among {len(vectors)} vectors. "
            f"Lower f to {most}, or use caf."
        )
    points = PointSet.of(vectors, start if isinstance(aggregator, CenteredClip) else None)
    for step in pre:
        if isinstance(step, Bucketing):
            points = bucketing(points, step.size, rng)
        elif isinstance(step, StaticClip):
            points = static_clip(points, step.radius)
        elif step.kind == "equalize":
            points = equalize(points)
        else:
            points = nnm(points, f) if step.kind == "nnm" else arc(points, f)
    return _apply(aggregator, points, f)


def _apply(aggregator: Aggregator, points: PointSet, f: int) -> Tensor:
    if isinstance(aggregator, Plugin):
        rows = points.rows()
        result = aggregator.call(rows, f)
        if not isinstance(result, Tensor) or result.shape != rows.shape[1:]:
            raise InputError(f"{aggregator.name} must map an (n, d) tensor and f to a (d,) tensor.")
        return result.detach().to(rows, copy=True)
    if isinstance(aggregator, GeometricMedian):
        return rules.geometric_median(points, aggregator.iterations, aggregator.smoothing)
    if isinstance(aggregator, CenteredClip):
        return rules.centered_clip(points, aggregator.iterations, aggregator.tau)
    match aggregator.kind:
        case "mean":
            return rules.mean(points)
        case "median":
            return rules.median(points)
        case "trimmed_mean":
            return rules.trimmed_mean(points, f)
        case "krum":
            return rules.krum(points, f, keep=1)
        case "multi_krum":
            return rules.krum(points, f, keep=len(points) - f)
        case "mda":
            return rules.mda(points, f)
        case "mean_around_median":
            return rules.mean_around_median(points, f)
        case "bulyan":
            return rules.bulyan(points, f)
        case "caf":
            return spectral.caf(points, f)
        case "smea":
            return spectral.smea(points, f)
