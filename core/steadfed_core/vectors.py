"""Norms, clipping and steps. Sums are taken in float64: a finite float32 vector can have an infinite norm."""

from collections.abc import Iterator, Sequence

import numpy as np

from steadfed_core import native
from steadfed_core.deferred import Tensor, torch

Buffer = bytes | bytearray | memoryview

FLOAT32_MAX = float(np.finfo(np.float32).max)


def column_blocks(rows: Tensor) -> Iterator[slice]:
    """Column ranges whose float64 copy stays in the CPU's cache, or is large enough to occupy a GPU."""
    n, d = rows.shape
    width = max(64, (2**16 if rows.device.type == "cpu" else 2**24) // n)
    return (slice(start, start + width) for start in range(0, d, width))


def row_norms(rows: Tensor, centre: Tensor | None = None) -> Tensor:
    """Or with `centre`, the rows' distances from it."""
    if native.handles(rows, centre):
        return torch.from_numpy(np.sqrt(native.squared_distances(rows, centre)))
    squares = torch.zeros(len(rows), dtype=torch.float64, device=rows.device)
    for block in column_blocks(rows):
        values = rows[:, block].double()
        squares += torch.linalg.vector_norm(values if centre is None else values - centre[block], dim=1).square()
    return squares.sqrt()


def norm(vector: Tensor) -> float:
    return float(row_norms(vector[None]))


def clip_rows_(rows: Tensor, radius: float, norms: Tensor | None = None) -> Tensor:
    """Shorten, in place, the rows longer than `radius`. Returns which rows those were."""
    norms = row_norms(rows) if norms is None else norms
    longer = norms > radius
    if rows.device.type == "cpu" and not longer.any():
        return longer
    factors = torch.where(longer, radius / norms, 1.0)[:, None]
    for block in column_blocks(rows):
        rows[:, block].mul_(factors)
    return longer


def descend(x: Tensor, g: Tensor, lr: float) -> Tensor:
    """A multiply and then a subtract, never fused, so that every machine gets the same bits."""
    step = g * lr
    return torch.sub(x, step, out=step)


def to_bytes(vector: Tensor, *, half: bool = False) -> memoryview:
    """Little-endian float32, which shares memory with a CPU tensor; or with `half`, the nearest bfloat16."""
    values = vector.detach().bfloat16().view(torch.int16) if half else vector.detach()
    return np.ascontiguousarray(values.cpu().numpy(), dtype="<i2" if half else "<f4").data.cast("B")


def from_bytes(pieces: Sequence[Buffer], device: "torch.device", *, half: bool = False) -> Tensor:
    """As float32, in memory that torch aligned, since some kernels round by alignment."""
    raw, offset = torch.empty(sum(map(len, pieces)), dtype=torch.uint8), 0
    target = raw.numpy().data
    for piece in pieces:
        target[offset : offset + len(piece)] = piece
        offset += len(piece)
    if not offset:
        return torch.empty(0, device=device)
    return raw.view(torch.bfloat16 if half else torch.float32).to(device).float()
