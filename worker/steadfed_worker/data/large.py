"""Arrays of rows that need not fit in memory.

Past a budget for the whole process, they live in nameless temporary files, and the system reads in only the rows that
are in use. Such an array is an ordinary one to its users, as long as they work on it in blocks.
"""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from steadfed_core.errors import InputError

Array = NDArray[Any]
_Held = TypeVar("_Held")

_BUDGET = 2**29  # bytes
_SMALL = 2**20  # bytes, below which an array is not worth a file
_BLOCK = 2**22  # values

_held: dict[int, int] = {}


def fits(size: int) -> bool:
    return size < _SMALL or size + sum(_held.copy().values()) <= _BUDGET


def counted(held: _Held, size: int) -> _Held:
    """It takes that many bytes of the budget while it lives."""
    if size >= _SMALL:
        _held[id(held)] = size
        weakref.finalize(held, _held.pop, id(held), None)
    return held


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if fits(size):
        return counted(np.empty(shape, dtype), size)
    folder = tempfile.gettempdir()
    try:
        if size > shutil.disk_usage(folder).free // 2:
            raise OSError(0, "that is over half of its free space")
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would later kill the process without a word
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))
    except OSError as error:
        raise InputError(
            f"data of the shape {list(shape)} needs {size / 1e9:,.1f} GB in {folder}: {error.strerror}. "
            "Point TMPDIR at a larger disk, or use fewer rows or a smaller data.shape."
        ) from None


def blocks(x: Array, count: int | None = None) -> Iterator[slice]:
    """Over its rows, or over `count` rows like them."""
    step = max(1, _BLOCK // max(1, math.prod(x.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(x) if count is None else count, step))


def _gathered(parts: Iterable[Array], count: int, like: Array, dtype: DTypeLike) -> Array:
    whole, start = empty((count, *like.shape[1:]), dtype), 0
    for part in parts:
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def take(x: Array, rows: Array) -> Array:
    """`x[rows]`, for a mask or for numbers."""
    numbers = np.arange(len(x))[rows]
    if fits(size := len(numbers) * x[:1].nbytes):
        return counted(x[rows], size)
    return _gathered((x[numbers[block]] for block in blocks(x, len(numbers))), len(numbers), x, x.dtype)


def joined(parts: Sequence[Array]) -> Array:
    if fits(size := sum(part.nbytes for part in parts)):
        return counted(np.concatenate(parts), size)
    return _gathered(parts, sum(map(len, parts)), parts[0], np.result_type(*{part.dtype for part in parts}))


def mapped(x: Array, change: Callable[[Array], Array], dtype: DTypeLike) -> Array:
    """`change(x)`, for a change that treats each row alone and keeps its shape."""
    return _gathered((change(x[block]) for block in blocks(x)), len(x), x, dtype)
