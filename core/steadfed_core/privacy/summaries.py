"""Standardisation from noisy sums, for columns whose range nobody knows in advance.

First each site counts its values in bins that grow fourfold, and the bins that stand out of the noise give each column
a range. Then it sums the values' first two moments within that range. The coordinator pools the sites before it judges
either, so that many small sites can find a scale that none could alone.

A reply has a line for each measured column, as shares of the site's rows, and last in each line the noise's deviation.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core import scaling
from steadfed_core.settings.schema import Schema

Table = NDArray[np.float64]

STAGES = 2
_SIZES = 4.0 ** np.arange(-9, 23)
_BINS = 2 * len(_SIZES) + 1
_MOMENTS = 3
_PLACES = 256  # of an image's, whose values stand for all
_SURE = 5.0  # deviations of the pooled noise
_LEAST_SHARE = 0.002


def measured(schema: Schema) -> list[int]:
    """The inputs that have no deviation of their own, and then a regression's target. The rest keep a mean of 0."""
    width = schema.input_shape[0]
    own = {place for place, each in enumerate(schema.inputs) if each.deviation}
    return [place for place in range(width + (schema.classes is None)) if place not in own]


def sensitivity(columns: int, *, ranged: bool) -> float:
    """The most that one row can move a site's sums, in the first stage or the `ranged` second."""
    return math.sqrt(max(1, columns) * (_MOMENTS if ranged else 1))


def largest_sensitivity(schema: Schema) -> float:
    return sensitivity(len(measured(schema)), ranged=True)


def reply_bytes(schema: Schema, *, ranged: bool) -> int:
    return 8 * len(measured(schema)) * (1 + (_MOMENTS if ranged else _BINS))


def sums(x: NDArray[Any], target: NDArray[Any] | None, schema: Schema, ranges: Table | None) -> Table:
    """One site's. `ranges` holds the lows, and then the highs. NaN in `x` is a missing value, and adds nothing."""
    x = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    places = np.random.default_rng(0).permutation(x.shape[2])[:_PLACES]
    lines = []
    for line, column in enumerate(measured(schema)):
        values = (x[:, column, places] if column < x.shape[1] else np.asarray(target)[:, None]).astype(np.float64)
        present = values[~np.isnan(values)]
        lines.append((_counts(present) if ranges is None else _moments(present, *ranges[:, line])) / values.shape[1])
    return np.stack(lines)


def _counts(values: Table) -> Table:
    """The middle bin is for zero, and for what is nearly so."""
    sizes = np.searchsorted(_SIZES, np.abs(values)) * np.sign(values).astype(np.intp)
    return np.bincount(len(_SIZES) + sizes, minlength=_BINS).astype(np.float64)


def _moments(values: Table, low: float, high: float) -> Table:
    within = (values.clip(low, high) - low) / (high - low) * 2 - 1
    return np.array([len(within), within.sum(), (2 * within**2 - 1).sum()])


def as_reply(noisy: Table, deviation: float, rows: int) -> bytes:
    return scaling.pack(np.column_stack([noisy, np.full(len(noisy), deviation)]) / rows)


def _pooled(replies: list[bytes], schema: Schema, f: int) -> tuple[Table, float]:
    """The sites' trimmed mean, and a typical site's noise."""
    stacked = np.stack([np.frombuffer(reply, "<f8").reshape(len(measured(schema)), -1) for reply in replies])
    cut = min(f, (len(replies) - 1) // 2)
    pooled = np.sort(stacked, axis=0)[cut : len(replies) - cut].mean(axis=0)
    return pooled[:, :-1], abs(float(np.median(pooled[:, -1])))


def ranges_from(replies: list[bytes], schema: Schema, f: int) -> tuple[Table, NDArray[np.bool_]]:
    """The lows and the highs, and for which columns they were found. The others get −1 and 1."""
    shares, noise = _pooled(replies, schema, f)
    # The second term is as far as f liars can lift an empty bin through the honest sites' noise.
    filled = shares > max(_LEAST_SHARE, noise * (_SURE / math.sqrt(len(replies)) + 2 * min(0.5, f / len(replies))))
    outer = np.append(_SIZES[1:], 4 * _SIZES[-1])
    lows, highs = np.concatenate([-outer[::-1], [0], _SIZES]), np.concatenate([-_SIZES[::-1], [0], outer])
    low, high = np.where(filled, lows, np.inf).min(axis=1), np.where(filled, highs, -np.inf).max(axis=1)
    found = low < high
    return np.stack([np.where(found, low, -1.0), np.where(found, high, 1.0)]), found


def unscaled(schema: Schema) -> scaling.Summary:
    return np.tile([[0.0], [1.0]], schema.input_shape[0] + 1)


def combine(replies: list[bytes], schema: Schema, f: int, ranges: Table, found: NDArray[np.bool_]) -> scaling.Summary:
    """As `scaling.combine`. With no replies, values are taken to fill their ranges evenly."""
    mean, variance = np.zeros(len(found)), np.full(len(found), 1 / 3)
    if replies:
        moments, noise = _pooled(replies, schema, f)
        present = moments[:, 0].clip(_LEAST_SHARE, None)
        mean, unresolved = (moments[:, 1] / present).clip(-1, 1), noise / math.sqrt(len(replies)) / present
        variance = ((moments[:, 2] / present + 1) / 2 - mean**2).clip(unresolved.clip(1e-6, 1), 1)
    half, result = (ranges[1] - ranges[0]) / 2, unscaled(schema)
    result[:, np.array(measured(schema), np.intp)[found]] = np.stack(
        [ranges[0] + half * (mean + 1), half * np.sqrt(variance)]
    )[:, found]
    return result
