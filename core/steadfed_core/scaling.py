"""Standardisation from the sites' summaries: no row is pooled, and no site is trusted.

A summary is a (2, columns) array: the mean and the deviation of a site's training rows, for each
column or channel and then for the target. A deviation of -1 means that the site has no value there.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor
from steadfed_core.settings.schema import Scaling, Schema

Summary = NDArray[np.float64]

# A scaled input is limited to this many deviations, so that a stray value cannot swamp a gradient.
INPUT_LIMIT = 10.0
_LARGEST = 1e100
_ROWS_AT_ONCE = 4096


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


def _moments(x: NDArray[Any]) -> Summary:
    blocks = [x[start : start + _ROWS_AT_ONCE] for start in range(0, len(x), _ROWS_AT_ONCE)]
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


def scaled_inputs(x: NDArray[Any], scaling: Scaling | None) -> NDArray[np.float32]:
    """A missing value becomes 0, which after scaling is the mean."""
    if scaling is None:
        return np.nan_to_num(x.astype(np.float32, order="C"), nan=0.0)
    result, shape = np.empty(x.shape, dtype=np.float32), (-1, *[1] * (x.ndim - 2))
    mean, deviation = np.reshape(scaling.mean, shape), np.reshape(scaling.deviation, shape)
    for start in range(0, len(x), _ROWS_AT_ONCE):
        scaled = (x[start : start + _ROWS_AT_ONCE] - mean) / deviation
        result[start : start + _ROWS_AT_ONCE] = np.nan_to_num(scaled, nan=0.0).clip(-INPUT_LIMIT, INPUT_LIMIT)
    return result


def scaled_target(y: NDArray[Any], schema: Schema) -> NDArray[np.float32]:
    """A regression's target as the model learns it."""
    scaling = schema.scaling
    return (y if scaling is None else (y - scaling.target_mean) / scaling.target_deviation).astype(np.float32)


def in_target_units(values: Tensor, schema: Schema) -> Tensor:
    """The inverse of `scaled_target`, in float64."""
    scaling, values = schema.scaling, values.double()
    return values if scaling is None else values * scaling.target_deviation + scaling.target_mean
