"""The memory in which a round's replies land."""

import weakref

import numpy as np
import torch
from numpy.typing import NDArray

_MOST_KEPT = 2**28  # bytes; a large model's next x and g need the room


class Landing:
    """Lends the last round's memory again, once nothing refers to it. Fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._kept: torch.Tensor | None = None
        self._lent: weakref.ref[NDArray[np.uint8]] | None = None

    def rows(self, count: int, size: int) -> NDArray[np.uint8]:
        """With any content, and aligned as torch aligns."""
        memory, is_free = self._kept, self._lent is None or self._lent() is None
        if memory is None or not is_free or memory.shape != (count, size):
            memory = torch.empty(count, size, dtype=torch.uint8)
        rows = memory.numpy()  # every view of it, and every tensor on one, keeps this object alive
        self._kept, self._lent = memory if rows.nbytes <= _MOST_KEPT else None, weakref.ref(rows)
        return rows
