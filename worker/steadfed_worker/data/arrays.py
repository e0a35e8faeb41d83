"""Examples that are already numbers, and how they are brought to the federation's shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.layout import Layout

MAX_VALUES = 2**30

Shape = Sequence[int]


@dataclass(frozen=True)
class Arrays:
    """`x` has one example a row, with an image's channels first. `others` are further values by row.

    `layout` says how the file was read, and goes into the schema so that later files are read in the same way.
    `unread` gives the fault of each row whose image could not be read, and whose `x` therefore means nothing.
    """

    path: Path
    x: NDArray[Any]
    y: NDArray[Any]
    others: dict[str, NDArray[Any]] = field(default_factory=dict)
    layout: Layout = field(default_factory=Layout)
    unread: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x)


def as_arrays(path: Path, found: dict[str, NDArray[Any]], layout: Layout, *, with_labels: bool = True) -> Arrays:
    """From arrays by name. `x` keeps the shape that it has."""
    found = {name.lower() if name in ("X", "Y") else name: values for name, values in found.items()}
    if not with_labels and "x" in found:
        found["y"] = np.zeros(found["x"].shape[:1])
    if "x" not in found or "y" not in found:
        raise InputError(f"{path} needs arrays named x and y, but has {listing(found) or 'none'}. Rename them.")
    x, y = found.pop("x"), found.pop("y")
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if x.dtype.kind not in "buif" or x.ndim == 0 or x.size == 0 or y.shape != x.shape[:1]:
        raise InputError(
            f"{path}: x is {x.dtype} {x.shape} and y is {y.shape}, but x must hold numbers, with at least one "
            "example, and y one label for each."
        )
    return Arrays(path, x, y, {name: values for name, values in found.items() if values.shape == y.shape}, layout)


def in_one_shape(files: Sequence[Arrays], shape: Shape | None) -> list[Arrays]:
    """All with examples of `shape`. By default the first file settles it."""
    layout, own = files[0].layout, files[0].x.shape[1:]
    if shape is None:
        shape = (1, *own) if len(own) in (0, 2) else own
        if _has_channels_last(own, layout):
            shape = (own[2], *own[:2])
            if shape == own and own[0] > 1:  # later files could not tell from the shape
                layout = layout.model_copy(update={"channels": "last"})
    return [replace(file, x=_shaped(file.path, file.x, tuple(shape), layout), layout=layout) for file in files]


def _has_channels_last(own: tuple[int, ...], layout: Layout) -> bool:
    if len(own) != 3:
        return False
    return layout.channels == "last" if layout.channels else own[2] in (1, 3, 4) and own[0] not in (1, 3)


def _shaped(path: Path, x: NDArray[Any], shape: tuple[int, ...], layout: Layout) -> NDArray[Any]:
    """Moves the channels, folds flat rows, flattens, and adds or drops axes of length 1. Nothing else."""
    own, last = x.shape[1:], layout.channels == "last"
    if len(shape) == 3 and layout.channels != "first":
        turned = (*shape[1:], shape[0])
        if (own == turned and (last or own != shape)) or (last and own == (math.prod(shape),)):
            return x.reshape(-1, *turned).transpose(0, 3, 1, 2)
    long_own, long_wanted = ([side for side in sides if side > 1] for sides in (own, shape))
    if math.prod(own) != math.prod(shape) or (long_own != long_wanted and min(len(long_own), len(long_wanted)) > 1):
        raise InputError(
            f"{path}: an example has shape {list(own)}, which does not fit the federation's shape, {list(shape)}. "
            "Check the file, and data.shape if it is set."
        )
    if len(long_wanted) == 1 and _has_channels_last(own, layout):
        x = x.transpose(0, 3, 1, 2)
    return x.reshape(-1, *shape)


def as_stored(x: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """Examples as a file under this layout holds them."""
    return x.transpose(0, 2, 3, 1) if layout.channels == "last" and x.ndim == 4 else x
