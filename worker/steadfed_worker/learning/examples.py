"""A site's examples on its device, and the batches drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steadfed_core.problems import Problem
from steadfed_core.scaling import scaled_inputs
from steadfed_worker.data.rows import Rows

_IMAGES_AT_ONCE = 128
_ROWS_AT_ONCE = 16384


@dataclass(frozen=True)
class Examples:
    """`y` is a class's index, or the scaled target."""

    x: Tensor
    y: Tensor

    @classmethod
    def of(cls, rows: Rows, problem: Problem, device: torch.device) -> "Examples":
        x, y = scaled_inputs(rows.x, problem.schema.input_scaling), problem.y_of(rows.y)
        return cls(torch.tensor(x, device=device), torch.tensor(y, device=device))

    def __len__(self) -> int:
        return self.y.shape[0]

    def pieces(self) -> Iterator["Examples"]:
        """Parts whose activations fit in memory."""
        count = -(-len(self) // (_IMAGES_AT_ONCE if self.x.ndim > 2 else _ROWS_AT_ONCE))
        if count <= 1:
            yield self
        else:
            yield from map(Examples, self.x.tensor_split(count), self.y.tensor_split(count))

    def batch(self, size: int, rng: np.random.Generator) -> "Examples":
        if size >= len(self):
            return self
        rows = torch.from_numpy(rng.choice(len(self), size, replace=False)).to(self.x.device)
        return Examples(self.x.index_select(0, rows), self.y.index_select(0, rows))

    def disjoint_batches(self, head: int, gradient: int, rng: np.random.Generator) -> tuple["Examples", "Examples"]:
        """With too few rows for both, the gradient gets at most half and the head the rest."""
        n = len(self)
        if n == 1:
            return self, self
        if head + gradient > n:
            gradient = min(gradient, n // 2)
            head = n - gradient
        rows = torch.from_numpy(rng.choice(n, head + gradient, replace=False)).to(self.x.device)
        x, y = self.x.index_select(0, rows), self.y.index_select(0, rows)
        return Examples(x[:head], y[:head]), Examples(x[head:], y[head:])


@dataclass(frozen=True)
class Sample:
    """The rows that fit a private head, and the rows whose loss is differentiated."""

    head: Examples
    gradient: Examples
    noise: int = 0  # seeds dropout
