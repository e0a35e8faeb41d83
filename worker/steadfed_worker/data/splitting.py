"""Setting rows aside by what they hold, so that neither their order nor anything a site has stored decides it."""

import hashlib
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from steadfed_worker.data import large
from steadfed_worker.data.rows import Rows, held_count

Marks = NDArray[np.uint64]


def marks_of(rows: Rows, purpose: str = "test") -> Marks:
    """A number for each row that looks random. Copies of one row get different ones.

    Values count to float32's precision, as the last digits of a sine differ between machines.
    """
    copies, found = Counter[bytes](), bytearray()
    for block in large.blocks(rows.x):
        part = rows.x[block]
        if part.dtype.kind == "f":
            part = np.where(np.isnan(part), np.nan, part + 0.0).astype("<f4")  # one NaN, and one zero
        for x, y in zip(part, rows.y[block].tolist(), strict=True):
            digest = hashlib.blake2b(x.tobytes() + repr(y).encode(), digest_size=16).digest()
            copies[digest] += 1
            found += hashlib.blake2b(digest + f"{purpose} {copies[digest]}".encode(), digest_size=8).digest()
    return np.frombuffer(found, "<u8")


def lowest(marks: Marks, count: int) -> NDArray[np.bool_]:
    chosen = np.zeros(len(marks), dtype=bool)
    chosen[np.argsort(marks)[:count]] = True
    return chosen


def below(marks: Marks, fraction: float) -> NDArray[np.bool_]:
    """About that share. Each row is placed whatever the others are, as differential privacy needs."""
    return marks < fraction * 2.0**64


def set_aside(rows: Rows, fraction: float, purpose: str) -> NDArray[np.bool_]:
    """That share of the rows, and at least one if another is left."""
    return lowest(marks_of(rows, purpose), held_count(len(rows), fraction))
