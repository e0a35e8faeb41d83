"""Norms, clipping and steps. Sums are taken in float64: a finite float32 vector can have an infinite norm."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from steadfed_core.wire.framing import Buffer

FLOAT32_MAX = float(np.finfo(np.float32).max)


def column_blocks(rows: Tensor) -> Iterator[slice]:
    """Column ranges whose float64 copy stays in the CPU's cache, or is large enough to occupy a GPU."""
    n, d = rows.shape
    width = max(64, (2**16 if rows.device.type == "cpu" else 2**24) // n)
    return (slice(start, start + width) for start in range(0, d, width))


def row_norms(rows: Tensor) -> Tensor:
    squares = torch.zeros(len(rows), dtype=torch.float64, device=rows.device)
    for block in column_blocks(rows):
        squares += torch.linalg.vector_norm(rows[:, block], dim=1, dtype=torch.float64).square()
    return squares.sqrt()


def rough_distances(rows: Tensor, centre: Tensor) -> Tensor:
    """In float32, so a huge row's is infinite."""
    squares = rows.new_zeros(len(rows))
    for block in column_blocks(rows):
        squares += torch.linalg.vector_norm(rows[:, block] - centre[block], dim=1).square()
    return squares.sqrt()


def norm(vector: Tensor) -> float:
    return float(row_norms(vector[None]))


def clip_rows_(rows: Tensor, radius: float, norms: Tensor | None = None) -> Tensor:
    """Shorten, in place, the rows longer than `radius`. Returns which rows those were."""
    norms = row_norms(rows) if norms is None else norms
    longer = norms > radius
    factors = torch.where(longer, radius / norms, 1.0)[:, None]
    for block in column_blocks(rows):
        rows[:, block] = rows[:, block] * factors
    return longer


def descend(x: Tensor, g: Tensor, lr: float) -> Tensor:
    """A multiply and then a subtract, never fused, so that every machine gets the same bits."""
    return x - g * lr


def to_bytes(vector: Tensor) -> memoryview:
    """Little-endian float32. Shares memory with a CPU tensor."""
    return np.ascontiguousarray(vector.detach().cpu().numpy(), dtype="<f4").data.cast("B")


def from_bytes(pieces: Sequence[Buffer], device: torch.device) -> Tensor:
    """A copy in memory that torch aligned, since some kernels round by alignment."""
    vector = torch.empty(sum(map(len, pieces)) // 4, dtype=torch.float32)
    target, offset = vector.numpy().view(np.uint8).data, 0
    for piece in pieces:
        target[offset : offset + len(piece)] = piece
        offset += len(piece)
    return vector.to(device)
