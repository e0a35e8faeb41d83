"""Reads data that is already numbers: NPZ and LIBSVM."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, listing
from steadfed_runtime.text import read_bytes, read_text

MAX_VALUES = 2**30


@dataclass(frozen=True)
class Arrays:
    """`x` has one example a row, with an image's channels first. `others` are further values by row."""

    path: Path
    x: NDArray[Any]
    y: NDArray[Any]
    others: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x)


def read_npz(path: Path, shape: Sequence[int] | None = None, *, with_labels: bool = True) -> Arrays:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(read_bytes(path, 9 * MAX_VALUES)), allow_pickle=False) as file:
            found = {name.lower() if name in ("X", "Y") else name: np.asarray(file[name]) for name in file.files}
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{path} cannot be read ({error}). Save numbers or fixed-width text with numpy.savez; "
            "Python objects are never loaded."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError):
        raise InputError(f"{path} is not a whole NPZ file. Save it with numpy.savez(path, x=..., y=...).") from None
    if not with_labels and "x" in found:
        found["y"] = np.zeros(found["x"].shape[:1])
    return as_arrays(path, found, shape)


def as_arrays(path: Path, found: dict[str, NDArray[Any]], shape: Sequence[int] | None) -> Arrays:
    """`shape`, if known, settles where an image's channels are, and folds flat rows."""
    if "x" not in found or "y" not in found:
        raise InputError(f"{path} needs arrays named x and y, but has {listing(found) or 'none'}. Rename them.")
    x, y = found.pop("x"), found.pop("y")
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if x.dtype.kind not in "buif" or x.ndim == 0 or x.size == 0 or y.shape != x.shape[:1]:
        raise InputError(
            f"{path}: x is {x.dtype} {x.shape} and y is {y.shape}, but x must hold numbers, with at least one "
            "example, and y one label for each."
        )
    others = {name: values for name, values in found.items() if values.shape == y.shape}
    if shape is not None and x.ndim == 2 and x.shape[1] == math.prod(shape):
        x = x.reshape(-1, *shape)
    return Arrays(path, x if shape is not None and x.shape[1:] == tuple(shape) else _channels_first(x), y, others)


def _channels_first(x: NDArray[Any]) -> NDArray[Any]:
    if x.ndim in (1, 3):
        return x[:, None]
    if x.ndim == 4 and x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3):
        return x.transpose(0, 3, 1, 2)
    return x


def read_libsvm(paths: Sequence[Path], width: int | None = None) -> list[Arrays]:
    """All with one width. Indices start at 1, unless one of the files uses 0."""
    parsed = [_parse_libsvm(path) for path in paths]
    first = 0 if any((x.indices == 0).any() for x, _ in parsed) else 1
    width = width or max(x.shape[1] for x, _ in parsed) - first
    results = []
    for path, (x, y) in zip(paths, parsed, strict=True):
        if width < 1 or x.shape[1] - first > width:
            raise InputError(f"{path} has {x.shape[1] - first} features, but needs from 1 to {max(width, 1)}.")
        if len(y) * width > MAX_VALUES:
            raise InputError(
                f"{path} has {len(y):,} rows of {width:,} features, over the limit of {MAX_VALUES:,} "
                "values. Use fewer rows or features."
            )
        x.resize(len(y), width + first)
        results.append(Arrays(path, x[:, first:].toarray(), y))
    return results


def _parse_libsvm(path: Path) -> tuple[Any, NDArray[np.float64]]:
    from sklearn.datasets import load_svmlight_file

    def parse(lines: list[str]) -> Any:
        return load_svmlight_file(io.BytesIO("\n".join(lines).encode()), dtype=np.float32, zero_based=True)

    lines = read_text(path).replace("\u00a0", " ").split("\n")
    try:
        x, y = parse(lines)
    except (ValueError, OverflowError):
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                parse(lines[low:middle])
                low = middle
            except (ValueError, OverflowError):
                high = middle
        raise InputError(
            f"{path}, line {low + 1}: {lines[low][:40]!r} is not LIBSVM. "
            "Write a numeric label, then index:value pairs with rising indices."
        ) from None
    if len(y) == 0:
        raise InputError(f"{path} has no rows. Add data, or leave this site out.")
    return x, y
