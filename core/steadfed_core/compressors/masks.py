"""Which coordinates a mask's seed stands for, as federation.proto specifies it."""

from functools import lru_cache

import numpy as np

from steadfed_core.deferred import Tensor, torch


def mask(seed: int, d: int, k: int) -> Tensor:
    """k of d coordinates, uniform and sorted. Callers must not modify the result."""
    return _cached_mask(seed, d, k) if k <= 2**15 else _draw_mask(seed, d, k)


def _draw_mask(seed: int, d: int, k: int) -> Tensor:
    # NumPy keeps a bit generator's raw stream the same across releases, but not `choice`.
    stream = np.random.PCG64(seed)
    chosen = np.zeros(d, dtype=bool)
    while short := min(k, d - k) - int(np.count_nonzero(chosen)):
        chosen[stream.random_raw(short) % np.uint64(d)] = True
    return torch.from_numpy(np.flatnonzero(chosen if k <= d - k else ~chosen))


_cached_mask = lru_cache(maxsize=64)(_draw_mask)
