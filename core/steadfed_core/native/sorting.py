"""Sorting networks: fixed lists of comparisons, which therefore run on many columns at once."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


def _merge_exchange(n: int) -> Iterator[tuple[int, int]]:
    """Batcher's network, in the form of Knuth's Algorithm 5.2.2M."""
    top = p = (1 << (n - 1).bit_length()) // 2
    while p:
        q, r, distance = top, 0, p
        while distance:
            yield from ((i, i + distance) for i in range(n - distance) if i & p == r)
            distance, q, r = q - p, q // 2, p
        p //= 2


@lru_cache(maxsize=32)
def trimming_network(n: int, f: int) -> NDArray[np.int32]:
    """Pairs that move the f smallest values to the front and the f largest to the back.

    The order within those and within the middle does not matter, so a last comparison between two
    places of one part is dropped, again and again.
    """
    part = [0] * f + [1] * (n - 2 * f) + [2] * f
    settled, pairs = [True] * n, []
    for a, b in reversed(list(_merge_exchange(n))):
        if not (settled[a] and settled[b] and part[a] == part[b]):
            settled[a] = settled[b] = False
            pairs.append((a, b))
    return np.array(pairs[::-1], dtype=np.int32)
