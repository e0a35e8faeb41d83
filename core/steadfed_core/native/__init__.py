"""The compiled passes over float32 rows on the CPU. Without a C compiler at install time, torch and NumPy do them.

A pass is cut into segments by its size alone, so its result does not depend on the number of threads, which is
torch's.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from steadfed_core.cores import usable_cores
from steadfed_core.deferred import Tensor, torch
from steadfed_core.native import library
from steadfed_core.native.sorting import trimming_network

T = TypeVar("T")
Matrix = NDArray[np.float64]
Pointers = Sequence[int] | NDArray[np.int64]

_STRIDE, _NARROW, _LONG = 264, 64, 1024  # as in kernels.c
_VALUES_PER_SEGMENT = 2**20
_MOST_SEGMENTS = 16
_ROUGH_FROM = 2**17  # columns, over which float32's rounding errors average out
_MOST_ROWS = 512  # beyond this, BLAS and a real sort are as fast


@cache
def _pool(_process: int, threads: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "kernel")


def handles(rows: Tensor, *vectors: Tensor | None) -> bool:
    return rows.shape[0] <= _MOST_ROWS and library.takes(rows, *(vector for vector in vectors if vector is not None))


def pointers(rows: Tensor) -> NDArray[np.int64]:
    """The caller keeps the tensor alive."""
    return rows.data_ptr() + 4 * rows.stride(0) * np.arange(rows.shape[0], dtype=np.int64)


def _by_segment(n: int, d: int, work: Callable[[int, int], T]) -> list[T]:
    count = min(_MOST_SEGMENTS, n * d // _VALUES_PER_SEGMENT)
    if count <= 1:
        return [work(0, d)]
    bounds = [d * index // count // _LONG * _LONG for index in range(count)] + [d]
    if (threads := min(torch.get_num_threads(), usable_cores())) == 1:
        return list(map(work, bounds, bounds[1:]))
    return list(_pool(os.getpid(), threads).map(work, bounds, bounds[1:]))


def _scratch(doubles: int) -> Tensor:
    return torch.empty(doubles, dtype=torch.float64, device="cpu")  # torch aligns it to a cache line


def gram(rows: Pointers, d: int, centre: int) -> Matrix:
    """A row that is given several times is read once. Long rows are multiplied in float32, where that is safe."""
    distinct: dict[int, int] = {}
    places = np.array([distinct.setdefault(row, len(distinct)) for row in rows])
    lower = _rough_gram(list(distinct), d) if d >= _ROUGH_FROM and not centre else None
    if lower is None:
        lower = sum(_by_segment(len(rows), d, partial(_exact_gram, list(distinct), centre)), np.zeros(()))
    whole: Matrix = lower[np.maximum.outer(places, places), np.minimum.outer(places, places)]
    return whole


def _exact_gram(rows: list[int], centre: int, start: int, stop: int) -> Matrix:
    padded = np.array([*rows, *[0] * (-len(rows) % 4)], dtype=np.int64)
    size, out = len(padded), np.zeros((len(padded), len(padded)))
    library.call("gram", padded, size, centre, out, _scratch((size + 3) * _STRIDE).numpy(), start, stop)
    return out[: len(rows), : len(rows)]


def _rough_gram(rows: list[int], d: int) -> Matrix | None:
    """The lower triangle. None if float32 overflows or underflows, or two rows are too alike for it to part them."""
    real, end = np.flatnonzero(rows), d // _LONG * _LONG
    size = len(real) + -len(real) % 4
    padded = np.resize(np.array(rows, dtype=np.int64)[real], size + 2)

    def work(start: int, stop: int) -> Matrix:
        out = np.zeros((size, size))
        library.call("rough_gram", padded, size, out, start, stop)
        return out[: len(real), : len(real)]

    with np.errstate(invalid="ignore"):
        found = np.tril(sum(_by_segment(len(rows), end, work), np.zeros(())))
    if not np.isfinite(found).all():
        return None
    lower = _exact_gram(rows, 0, end, d) if end < d else np.zeros((len(rows), len(rows)))
    lower[np.ix_(real, real)] += found
    lengths, below = lower.diagonal()[real], np.tril(lower[np.ix_(real, real)], -1)
    is_sound = lengths.min() > 1e-20 and (2 * below < 0.99 * np.add.outer(lengths, lengths)).all()
    return lower if is_sound else None


def squared_distances(rows: Tensor, centre: Tensor | None) -> Matrix:
    (n, d), sources = rows.shape, pointers(rows)

    def work(start: int, stop: int) -> Matrix:
        out = np.zeros(n)
        library.call("distances", sources, n, 0 if centre is None else centre.data_ptr(), out, start, stop)
        return out

    return sum(_by_segment(n, d, work), np.zeros(n))


def combine(rows: Pointers, d: int, weights: Matrix) -> Tensor:
    used = np.flatnonzero(weights)
    sources, factors, out = np.asarray(rows)[used], weights[used], torch.empty(d, dtype=torch.float32, device="cpu")
    _by_segment(len(used), d, lambda *span: library.call("combine", sources, len(used), factors, out.data_ptr(), *span))
    return out


def trimmed_mean(rows: Pointers, d: int, f: int, weights: Matrix | None) -> Tensor:
    """Of the rows; or with `weights`, of those mixtures of them."""
    n, m = len(rows), len(rows if weights is None else weights)
    pairs, out = trimming_network(m, f), torch.empty(d, dtype=torch.float32, device="cpu")
    mixing: list[int | NDArray[Any]] = []
    if weights is not None:
        counts = Counter(mixture.tobytes() for mixture in weights)
        distinct = np.frombuffer(b"".join(counts)).reshape(-1, n)
        copies = np.array(list(counts.values()), dtype=np.int64)
        # After NNM most mixtures share most rows, so each is a few corrections to the usual weights. A row is
        # subtracted only if most mixtures hold it, so a huge one that they shun is never added and cancelled.
        common = np.sort(weights, axis=0)[(m - 1) // 2]
        sparse = np.vstack([common, distinct - common])
        owners, sources = map(np.ascontiguousarray, np.nonzero(sparse))
        offsets = np.searchsorted(owners, np.arange(len(sparse) + 1))
        mixing = [offsets, sources, sparse[owners, sources], copies, len(distinct), m]

    def work(start: int, stop: int) -> None:
        name, scratch = "mixed_trimmed_mean" if mixing else "trimmed_mean", _scratch((n + 4 + m) * _NARROW).numpy()
        library.call(name, np.asarray(rows), n, *mixing, pairs, len(pairs), f, out.data_ptr(), scratch, start, stop)

    _by_segment(n, d, work)
    return out
