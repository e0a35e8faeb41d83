"""A site's examples on its device, and the batches drawn from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steadfed_core.problems import Problem
from steadfed_core.scaling import has_large_ids, scaled_inputs
from steadfed_core.settings.pretrained import Pretrained
from steadfed_worker.data import large
from steadfed_worker.data.rows import Rows

_IMAGES_AT_ONCE = 128
_VALUES_AT_ONCE = 2**22  # of large images, for a pretrained backbone
_TEXTS_AT_ONCE = 32
_ROWS_AT_ONCE = 16384


def input_tensor(unscaled: NDArray[Any], problem: Problem, device: torch.device) -> Tensor:
    """On the device; or if it is large, on this machine's disk, from where each batch is fetched."""
    scaling = problem.schema.input_scaling
    if isinstance(problem.model.backbone, Pretrained) and scaling is None and unscaled.dtype == np.uint8:
        pixels = torch.from_numpy(np.require(unscaled, requirements="W"))  # it converts each batch itself
        return pixels.to(device) if large.fits(unscaled.size) else pixels
    if large.fits(size := 4 * unscaled.size) or (scaling is None and has_large_ids(unscaled)):
        return large.counted(torch.tensor(scaled_inputs(unscaled, scaling), device=device), size)
    return torch.from_numpy(large.mapped(unscaled, partial(scaled_inputs, scaling=scaling), np.float32))


def collected(parts: Iterable[Tensor], count: int) -> Tensor:
    """As `torch.cat`, to `count` rows. Small parts that were kept would pin the large freed blocks between them."""
    whole, start = None, 0
    for part in parts:
        whole = part.new_empty(count, *part.shape[1:]) if whole is None else whole
        whole[start : start + len(part)] = part
        start += len(part)
    assert whole is not None
    return whole


def _usual_rows_at_once(x: Tensor) -> int:
    return _IMAGES_AT_ONCE if x.ndim > 2 else _ROWS_AT_ONCE


def rows_at_once(x: Tensor, problem: Problem) -> int:
    """So many that their activations fit in memory."""
    if not isinstance(problem.model.backbone, Pretrained):
        return _usual_rows_at_once(x)
    return _TEXTS_AT_ONCE if x.ndim == 2 else min(_IMAGES_AT_ONCE, max(1, _VALUES_AT_ONCE // x.shape[1:].numel()))


@dataclass(frozen=True)
class Examples:
    """`y` is a class's index, or the scaled target."""

    x: Tensor
    y: Tensor
    at_once: int | None = None

    @classmethod
    def of(cls, rows: Rows, problem: Problem, device: torch.device) -> "Examples":
        x = input_tensor(rows.x, problem, device)
        return cls(x, torch.tensor(problem.y_of(rows.y), device=device), rows_at_once(x, problem))

    def __len__(self) -> int:
        return self.y.shape[0]

    def __add__(self, other: "Examples") -> "Examples":
        parts = [self.x, other.x]
        if large.fits(size := sum(part.nbytes for part in parts)):
            x = large.counted(torch.cat([part.to(self.y.device) for part in parts]), size)
        else:
            x = torch.from_numpy(large.joined([part.cpu().numpy() for part in parts]))
        return Examples(x, torch.cat([self.y, other.y]), self.at_once)

    @property
    def _piece_count(self) -> int:
        return -(-len(self) // (self.at_once or _usual_rows_at_once(self.x)))

    @property
    def is_one_piece(self) -> bool:
        return self._piece_count <= 1

    def pieces(self) -> Iterator["Examples"]:
        """Parts whose activations fit in memory."""
        if (count := self._piece_count) <= 1:
            yield self
        else:
            yield from map(Examples, self.x.tensor_split(count), self.y.tensor_split(count))

    def take(self, numbers: NDArray[Any]) -> "Examples":
        rows, device = torch.from_numpy(numbers), self.y.device
        x = self.x.index_select(0, rows.to(self.x.device))
        return Examples(x.to(device), self.y.index_select(0, rows.to(device)), self.at_once)

    def batch(self, size: int, rng: np.random.Generator) -> "Examples":
        if size >= len(self):
            return self
        return self.take(rng.choice(len(self), size, replace=False))

    def disjoint_batches(self, head: int, gradient: int, rng: np.random.Generator) -> tuple["Examples", "Examples"]:
        """With too few rows for both, the gradient gets at most half and the head the rest."""
        n = len(self)
        if n == 1:
            return self, self
        if head + gradient > n:
            gradient = min(gradient, n // 2)
            head = n - gradient
        both = self.take(rng.choice(n, head + gradient, replace=False))
        x, y = both.x, both.y
        return Examples(x[:head], y[:head], self.at_once), Examples(x[head:], y[head:], self.at_once)


@dataclass(frozen=True)
class Sample:
    """The rows that fit a private head, and the rows whose loss is differentiated."""

    head: Examples
    gradient: Examples
    noise: int = 0  # seeds dropout

    @property
    def is_one_piece(self) -> bool:
        return self.head.is_one_piece and self.gradient.is_one_piece
