"""Runs a configured defence."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from steadfed_core.defences import rules, spectral
from steadfed_core.defences.cloud import Cloud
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
    cloud = Cloud.of(vectors, start if isinstance(aggregator, CenteredClip) else None)
    for step in pre:
        if isinstance(step, Bucketing):
            cloud = bucketing(cloud, step.size, rng)
        elif isinstance(step, StaticClip):
            cloud = static_clip(cloud, step.radius)
        elif step.kind == "equalize":
            cloud = equalize(cloud)
        else:
            cloud = nnm(cloud, f) if step.kind == "nnm" else arc(cloud, f)
    return _apply(aggregator, cloud, f)


def _apply(aggregator: Aggregator, cloud: Cloud, f: int) -> Tensor:
    if isinstance(aggregator, Plugin):
        rows = cloud.rows()
        result = aggregator.call(rows, f)
        if not isinstance(result, Tensor) or result.shape != rows.shape[1:]:
            raise InputError(f"{aggregator.name} must map an (n, d) tensor and f to a (d,) tensor.")
        return result.detach().to(rows, copy=True)
    if isinstance(aggregator, GeometricMedian):
        return rules.geometric_median(cloud, aggregator.iterations, aggregator.smoothing)
    if isinstance(aggregator, CenteredClip):
        return rules.centered_clip(cloud, aggregator.iterations, aggregator.tau)
    match aggregator.kind:
        case "mean":
            return rules.mean(cloud)
        case "median":
            return rules.median(cloud)
        case "trimmed_mean":
            return rules.trimmed_mean(cloud, f)
        case "krum":
            return rules.krum(cloud, f, keep=1)
        case "multi_krum":
            return rules.krum(cloud, f, keep=len(cloud) - f)
        case "mda":
            return rules.mda(cloud, f)
        case "mean_around_median":
            return rules.mean_around_median(cloud, f)
        case "bulyan":
            return rules.bulyan(cloud, f)
        case "caf":
            return spectral.caf(cloud, f)
        case "smea":
            return spectral.smea(cloud, f)
