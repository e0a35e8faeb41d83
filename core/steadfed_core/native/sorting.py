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
    """Pairs of sorted fours whose merging moves the f smallest of n values to the front and the f largest to the back.

    The last four is filled up with huge values. The order within a part does not matter, so a last merge of two fours
    that lie in one part is dropped, again and again.
    """
    places = [0] * f + [1] * (n - 2 * f) + [2] * (f + -n % 4)
    parts = [set(places[start : start + 4]) for start in range(0, n, 4)]
    settled, pairs = [True] * len(parts), []
    for a, b in reversed(list(_merge_exchange(len(parts)))):
        if not (settled[a] and settled[b] and len(parts[a] | parts[b]) == 1):
            settled[a] = settled[b] = False
            pairs.append((a, b))
    return np.array(pairs[::-1], dtype=np.int32)
