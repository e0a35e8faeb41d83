"""Checks on what a method, a codec or a metric returns, so that a slip in a plug-in is named where it is made.

Otherwise it would show only as rejected replies, or as a fault deep inside the defence.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from steadfed_core.chains import Tensors
from steadfed_core.compressors.base import Codec, Compressor
from steadfed_core.deferred import Tensor, torch
from steadfed_core.errors import InputError
from steadfed_core.methods.base import Method
from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.vectors import Buffer


def reply(method: Method, returned: Any, x: Tensor) -> tuple[Tensor, Tensors]:
    """What `method.reply` returned at `x`."""
    if method.plugin is None:
        return returned[0], returned[1]
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)):
        raise InputError(
            f"{method.kind}'s reply gave {_described(returned)}. Return (vector, memory), as in (g, {{}})."
        )
    vector, memory = returned
    if not (isinstance(vector, torch.Tensor) and vector.shape == x.shape):
        raise InputError(f"{method.kind}'s reply gave {_described(vector)}. Return a tensor of shape {tuple(x.shape)}.")
    for name, value in memory.items():
        if not (isinstance(name, str) and isinstance(value, torch.Tensor)):
            raise InputError(f"{method.kind}'s memory has {_described(value)} under {name!r}. Keep tensors, by name.")
    # Copies, since `x` and the vector are later changed in place.
    return vector.detach().to(x), {name: value.detach().clone() for name, value in memory.items()}


def payload(codec: Codec, vector: Tensor, seed: int) -> Buffer:
    encoded: object = codec.encode(vector, seed)
    if not isinstance(encoded, Buffer) or not len(encoded) == memoryview(encoded).nbytes == codec.size:
        found = f"{memoryview(encoded).nbytes} bytes" if isinstance(encoded, Buffer) else _described(encoded)
        raise InputError(f"{_name(codec)}'s encode gave {found}. Return exactly its size, {codec.size}, as bytes.")
    return encoded


def try_out(compressor: Compressor, x: Tensor, *, half: bool) -> None:
    """Sends `x` through a plug-in's codec and back."""
    if compressor.plugin is None:
        return
    codec: object = compressor.codec(len(x), 0, half=half)
    if not isinstance(codec, Codec):
        raise InputError(f"{compressor.kind}'s codec gave {_described(codec)}. Return a steadfed.plugins.Codec.")
    decoded: object = codec.decode(np.frombuffer(payload(codec, x.clone(), 0), np.uint8).copy(), x.device)
    shape = (compressor.common_count(len(x)) or len(x),)
    if not (isinstance(decoded, torch.Tensor) and decoded.shape == shape and decoded.dtype == torch.float32):
        raise InputError(
            f"{_name(codec)}'s decode gave {_described(decoded)}. Return a float32 tensor of shape {shape}."
        )


def measured(metric: Metric, predictions: Predictions) -> float | None:
    """A plug-in's NaN for finite predictions means what None does: libraries say "undefined" that way."""
    value = metric.measure(predictions)
    if metric.plugin is None or value is None:
        return value
    try:
        value = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{metric.kind}'s measure gave {_described(value)}. Return one number, or None.") from None
    is_sound = np.isfinite(predictions.answers).all() and np.isfinite(predictions.scores).all()
    return None if math.isnan(value) and is_sound else value


def _name(codec: Codec) -> str:
    return f"{type(codec).__module__}:{type(codec).__qualname__}"


def _described(value: object) -> str:
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"{value.dtype} values of shape {tuple(value.shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
