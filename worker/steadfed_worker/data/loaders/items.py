"""Finds the input and the label in one item of a Dataset, or in one batch."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from steadfed_core.errors import InputError, listing
from steadfed_worker.data.arrays import Shape

_INPUTS = ("x", "pixel_values", "input_ids", "input_values", "image", "images", "img", "input", "inputs", "features")
_LABELS = ("y", "label", "labels", "target", "targets", "class")


def as_array(value: Any) -> NDArray[Any]:
    """Always a copy, as a loader may fill one buffer again and again."""
    if isinstance(value, torch.Tensor):
        dense = value.detach().cpu().to_dense()
        return np.array((dense.float() if dense.dtype == torch.bfloat16 else dense).numpy())
    if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        return np.stack([as_array(each) for each in value])
    return np.array(value.toarray() if hasattr(value, "toarray") else value)


def fields(item: Any, loader: str, shape: Shape | None, *, with_labels: bool) -> dict[str, Any]:
    """Its parts by name, with the input as `x` and the label, if there is one, as `y`."""
    if dataclasses.is_dataclass(item):
        item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    elif len(item._asdict() if hasattr(item, "_asdict") else ()) > 2:
        item = item._asdict()
    if isinstance(item, Mapping):
        found = _by_name({str(key): value for key, value in item.items()}, loader, with_labels=with_labels)
    elif isinstance(item, list | tuple) and item and (with_labels or not _is_one_row(item, shape)):
        found = _by_position(item, loader, with_labels=with_labels)
    else:
        found = {"x": item}
    if isinstance(found["x"], Mapping):  # a tokenizer's output, paired with a label
        found = _by_name(dict(found["x"]), loader, with_labels=False) | {k: v for k, v in found.items() if k != "x"}
    if with_labels and found.get("y") is None:
        raise InputError(f"{loader} gave an item with no label. Give pairs (input, label), or dicts with x and y.")
    return found if with_labels else {name: value for name, value in found.items() if name != "y"}


def _is_one_row(item: list[Any] | tuple[Any, ...], shape: Shape | None) -> bool:
    return shape is not None and len(item) == math.prod(shape) and all(isinstance(v, numbers.Real) for v in item)


def _by_name(item: dict[str, Any], loader: str, *, with_labels: bool) -> dict[str, Any]:
    names = {key.lower(): key for key in reversed(item)}
    label = next((names[name] for name in _LABELS if name in names), None)
    inputs = [names[name] for name in _INPUTS if name in names][:1]
    rest = {key: _size(value) for key, value in item.items()}
    rest.pop(label or "", None)
    inputs = inputs or [key for key in rest if rest[key] == max(rest.values())]
    if len(inputs) == 1 and label is None and len(rest) == 2:
        label = next(key for key in rest if key != inputs[0])
    if len(inputs) != 1 or (with_labels and label is None):
        raise InputError(
            f"{loader} gave a dict with the keys {listing(item)}, so it is not clear which is the input and which "
            "the label. Name them x and y."
        )
    return {"x" if key == inputs[0] else "y" if key == label else key: value for key, value in item.items()}


def _by_position(item: list[Any] | tuple[Any, ...], loader: str, *, with_labels: bool) -> dict[str, Any]:
    """The input comes first. The label is the next part, or after a mask the next that is as small as any."""
    if len(item) > 2 and with_labels and _size(item[0]) <= min(map(_size, item[1:])):
        raise InputError(f"{loader} gave an item of {len(item)} values. Give pairs (input, label) instead.")
    label = min(range(1, len(item)), key=lambda index: _size(item[index]) or math.inf, default=None)
    return {"x" if at == 0 else "y" if at == label else f"part {at + 1}": part for at, part in enumerate(item)}


def _size(value: Any) -> float:
    if isinstance(value, Image.Image | Mapping):
        return math.inf
    return value.numel() if isinstance(value, torch.Tensor) else as_array(value).size
