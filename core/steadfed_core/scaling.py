"""Standardisation from the sites' summaries: no row is pooled, and no site is trusted.

A summary is a (2, columns) array: the mean and the deviation of a site's training rows, for each
column or channel and then for the target. A deviation of -1 means that the site has no value there.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.schema import Scaling, Schema

Summary = NDArray[np.float64]

# A scaled input is limited to this many deviations, so that a stray value cannot swamp a gradient.
INPUT_LIMIT = 10.0
_LARGEST = 1e100
_ROWS_AT_ONCE, _VALUES_AT_ONCE = 4096, 2**24
_LARGEST_OFFSET = 2.0
_BISECTIONS = 16


def summary_bytes(schema: Schema) -> int:
    return 16 * (schema.input_shape[0] + 1)


def pack(summary: Summary) -> bytes:
    return summary.astype("<f8").tobytes()


def unpack(payload: bytes | bytearray) -> Summary:
    return np.frombuffer(payload, "<f8").reshape(2, -1)


def is_valid(summary: Summary) -> bool:
    return bool((np.abs(summary) <= _LARGEST).all())


def summarise(x: NDArray[Any], target: NDArray[Any] | None) -> Summary:
    """NaN in `x` is a missing value."""
    return np.hstack([_moments(x), [[0.0], [1.0]] if target is None else _moments(target[:, None])])


def _blocks(x: NDArray[Any]) -> list[slice]:
    step = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // max(1, x[:1].size)))
    return [slice(start, start + step) for start in range(0, len(x), step)]


def _moments(x: NDArray[Any]) -> Summary:
    blocks = [x[block] for block in _blocks(x)]
    over: dict[str, Any] = {"axis": (0, *range(2, x.ndim)), "keepdims": True}
    count = np.sum([(block == block).sum(**over) for block in blocks], axis=0)
    mean = sum(np.nansum(block, dtype=np.float64, **over) for block in blocks) / np.maximum(count, 1)
    variance = sum(np.nansum((block - mean) ** 2, **over) for block in blocks) / np.maximum(count, 1)
    return np.stack([mean.ravel(), np.where(count > 0, np.sqrt(variance), -1.0).ravel()])


def combine(summaries: Summary, f: int) -> Summary:
    """From (sites, 2, columns). Every site weighs the same.

    The f largest and smallest claims are pulled in to the next one before averaging, so f liars
    leave the mean, and the variance about it, within the range of the honest sites' own.
    """
    present = summaries[:, 1] >= 0
    mean = _winsorised_mean(summaries[:, 0], present, f)
    deviation = np.sqrt(_winsorised_mean(summaries[:, 1] ** 2 + (summaries[:, 0] - mean) ** 2, present, f))
    return np.stack([mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)])


def _winsorised_mean(values: Summary, present: NDArray[np.bool_], f: int) -> Summary:
    count = np.maximum(present.sum(axis=0), 1)
    cut, columns = np.minimum(f, (count - 1) // 2), np.arange(values.shape[1])
    ordered = np.sort(np.where(present, values, np.inf), axis=0)
    pulled_in = np.clip(values, ordered[cut, columns], ordered[count - 1 - cut, columns])
    result: Summary = np.where(present, pulled_in, 0.0).sum(axis=0) / count
    return result


def as_scaling(combined: Summary) -> Scaling:
    mean, deviation = combined.tolist()
    return Scaling(mean=mean[:-1], deviation=deviation[:-1], target_mean=mean[-1], target_deviation=deviation[-1])


def input_limits(scaling: Scaling | None) -> list[float]:
    """How many deviations each scaled input may reach; one number if it is the same for all."""
    return [limit or INPUT_LIMIT for limit in scaling.limit] if scaling and scaling.limit else [INPUT_LIMIT]


def has_large_ids(x: NDArray[Any]) -> bool:
    return bool(x.dtype.kind in "iu" and x.size and 2**24 < max(int(x.max()), -int(x.min())) < 2**63)


def scaled_inputs(x: NDArray[Any], scaling: Scaling | None) -> NDArray[Any]:
    """In float32, except for unscaled integers that it would round. A missing value becomes 0: if scaled, the mean."""
    if scaling is None:
        if has_large_ids(x):
            return x.astype(np.int64, order="C")
        return np.nan_to_num(x.astype(np.float32, order="C"), nan=0.0)
    result, shape = np.empty(x.shape, dtype=np.float32), (-1, *[1] * (x.ndim - 2))
    mean, deviation = np.reshape(scaling.mean, shape), np.reshape(scaling.deviation, shape)
    limit = np.reshape(input_limits(scaling), shape)
    for block in _blocks(x):
        result[block] = np.nan_to_num((x[block] - mean) / deviation, nan=0.0).clip(-limit, limit)
    return result


def scaled_target(y: NDArray[Any], schema: Schema) -> NDArray[np.float32]:
    """A regression's target as the model learns it."""
    centre, unit = _target_scale(schema)
    scaled: NDArray[Any] = (_signed_power(y, schema.target_power, np) - centre) / unit
    return scaled.astype(np.float32)


def in_target_units(values: Tensor, schema: Schema) -> Tensor:
    """The inverse of `scaled_target`, in float64, and never below `target_min`."""
    centre, unit = _target_scale(schema)
    y: Tensor = _signed_power(values.double() * unit + centre, 1 / schema.target_power, torch)
    return y if schema.target_min is None else y.clamp(min=schema.target_min)


def unbiasing_offset(scores: Tensor, y: Tensor, schema: Schema) -> float:
    """What to add to a head's bias so that its predictions have the right mean in the target's units.

    The square of a mean root is less than the mean, by the variance that the model leaves unexplained.
    `scores` and `y` are one scaled value for each training row. Without `target_power` the offset is 0.
    """
    if schema.target_power == 1:
        return 0.0
    wanted, low, high = in_target_units(y, schema).mean(), -_LARGEST_OFFSET, _LARGEST_OFFSET
    for _ in range(_BISECTIONS):
        offset = (low + high) / 2
        low, high = (offset, high) if in_target_units(scores + offset, schema).mean() < wanted else (low, offset)
    return (low + high) / 2


def _target_scale(schema: Schema) -> tuple[float, float]:
    """The centre and the unit after `target_power`: where the mean goes, and how far one deviation reaches from it."""
    scaling, power = schema.scaling, schema.target_power
    mean, deviation = (0.0, 1.0) if scaling is None else (scaling.target_mean, scaling.target_deviation)
    if power == 1:
        return mean, deviation
    return float(_signed_power(mean, power, np)), ((abs(mean) + deviation) ** power - abs(mean) ** power) or 1.0


def _signed_power(values: Any, power: float, xp: Any) -> Any:
    return values if power == 1 else xp.sign(values) * abs(values) ** power
