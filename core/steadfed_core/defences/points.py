"""A cohort's vectors, held as weights on the original rows.

Pre-aggregators and most rules only mix whole vectors, and choose the mix from distances. One Gram
matrix gives all those distances, so they work on small matrices of weights, and the long rows are
read once for the Gram matrix and once for the result.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from steadfed_core import native
from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import column_blocks

Matrix = NDArray[np.float64]

_WORTH_COMPARING = 2**17  # values; below this, a search for equal rows costs more than it saves
_COMPARED = 2**20
_MANY_POINTS = 512


class NotFiniteError(ValueError):
    """The Gram matrix shows for free that a row holds NaN or infinity."""


class Basis:
    """The n rows, then `start` if there is one, then the origin. Weights on them always sum to 1."""

    def __init__(self, rows: Tensor, start: Tensor | None) -> None:
        self.rows = rows
        self._start = start
        self.count = len(rows) + (1 if start is None else 2)

    @cached_property
    def pointers(self) -> list[int] | None:
        """For the compiled kernels, if they can take these rows. Without the origin."""
        if not native.handles(self.rows, self._start):
            return None
        return [*native.pointers(self.rows).tolist(), *([] if self._start is None else [self._start.data_ptr()])]

    def with_rows(self, rows: Tensor) -> "Basis":
        return Basis(rows.to(self.rows.dtype), self._start)

    def unit(self, index: int) -> Matrix:
        weights = np.zeros(self.count)
        weights[index] = 1.0
        return weights

    @property
    def origin(self) -> Matrix:
        return self.unit(-1)

    @property
    def start(self) -> Matrix:
        return self.unit(len(self.rows))

    def block(self, columns: slice) -> Tensor:
        """Those columns in float64, without the origin."""
        rows = self.rows[:, columns]
        return (rows if self._start is None else torch.cat([rows, self._start[None, columns]])).double()

    @cached_property
    def gram(self) -> Matrix:
        """Inner products about a point that is near the bulk of the rows.

        The origin is near enough in float64, unless the rows share an offset far larger than their
        spread. Then the centre is their most central row, which no minority can drag away.
        """
        n = len(self.rows)
        gram = self._gram(None)
        if not np.isfinite(gram.diagonal()).all():
            raise NotFiniteError
        distances = squared_distances(gram[:n, :n])
        centre = most_central(distances)
        if np.sort(distances[centre])[n // 2] < 1e-6 * gram[centre, centre]:
            return self._gram(centre)
        return gram

    def _gram(self, centre: int | None) -> Matrix:
        if self.pointers is not None:
            sources = [*self.pointers, 0]
            for index, first in _repeats(self.rows).items():
                sources[index] = sources[first]
            return native.gram(sources, self.rows.shape[1], 0 if centre is None else self.pointers[centre])
        size = self.count - (centre is None)
        total = torch.zeros(size, size, dtype=torch.float64, device=self.rows.device)
        for columns in column_blocks(self.rows):
            block = self.block(columns)
            if centre is not None:
                block = torch.cat([block, block.new_zeros(1, block.shape[1])]) - block[centre]
            total.addmm_(block, block.T)
        gram = np.zeros((self.count, self.count))
        gram[:size, :size] = total.cpu().numpy()
        return (gram + gram.T) / 2


class _Columns(Basis):
    """Some columns of a basis. Distances are still those between its whole rows."""

    def __init__(self, whole: Basis, columns: slice) -> None:
        super().__init__(whole.rows[:, columns], None if whole._start is None else whole._start[columns])
        self._whole = whole

    @cached_property
    def gram(self) -> Matrix:
        return self._whole.gram


def _repeats(rows: Tensor) -> dict[int, int]:
    """For rows that equal an earlier one, as colluders' do, that one. A few columns rule most out."""
    if rows.numel() < _WORTH_COMPARING:
        return {}
    values, seen = rows.detach().numpy(), dict[bytes, int]()
    probes = values[:, :: values.shape[1] // 16 + 1]
    firsts = enumerate(seen.setdefault(probe.tobytes(), index) for index, probe in enumerate(probes))
    return {index: first for index, first in firsts if first != index and _equal(values[index], values[first])}


def _equal(a: NDArray[np.float32], b: NDArray[np.float32]) -> bool:
    """In parts, since a comparison takes a byte for each value."""
    return all((a[at : at + _COMPARED] == b[at : at + _COMPARED]).all() for at in range(0, len(a), _COMPARED))


def squared_distances(gram: Matrix) -> Matrix:
    lengths = np.diag(gram)
    distances: Matrix = np.maximum(lengths[:, None] + lengths[None, :] - 2 * gram, 0.0)
    return distances


def most_central(distances: Matrix) -> int:
    """The point whose nearest majority is nearest."""
    return int(np.sort(distances, axis=1)[:, : len(distances) // 2 + 1].sum(axis=1).argmin())


class PointSet:
    """Points, each a row of `weights` on the basis. Until they are mixed, they are its rows."""

    def __init__(self, basis: Basis, weights: Matrix | None = None) -> None:
        self.basis, self._weights, self.mixed = basis, weights, weights is not None

    @cached_property
    def weights(self) -> Matrix:
        """For unmixed points an n by n identity, which rules that work per coordinate never ask for."""
        return np.eye(len(self), self.basis.count) if self._weights is None else self._weights

    @classmethod
    def of(cls, rows: Tensor, start: Tensor | None = None) -> "PointSet":
        return cls(Basis(rows, start))

    def __len__(self) -> int:
        return len(self.basis.rows if self._weights is None else self._weights)

    @property
    def is_tall(self) -> bool:
        """Whether its weights would be large, and larger than its rows. A step that can then makes new rows."""
        return not self.mixed and len(self) > max(_MANY_POINTS, self.basis.rows.shape[1])

    def with_rows(self, rows: Tensor) -> "PointSet":
        return PointSet(self.basis.with_rows(rows))

    def columns(self, columns: slice) -> "PointSet":
        """From these, a built-in rule makes the same columns of its result."""
        return PointSet(_Columns(self.basis, columns), self._weights)

    def mean(self) -> Matrix:
        if self._weights is None:
            return np.where(np.arange(self.basis.count) < len(self), 1 / len(self), 0.0)
        mean: Matrix = self._weights.mean(axis=0)
        return mean

    def moved_to(self, weights: Matrix) -> "PointSet":
        return PointSet(self.basis, weights)

    def squared_distances(self) -> Matrix:
        if not self.mixed:
            return squared_distances(self.basis.gram[: len(self), : len(self)])
        gram = self.weights @ self.basis.gram @ self.weights.T
        return squared_distances((gram + gram.T) / 2)

    def distances_to(self, point: Matrix) -> Matrix:
        offsets = self.weights - point
        distances: Matrix = np.sqrt(np.maximum((offsets @ self.basis.gram * offsets).sum(axis=1), 0.0))
        return distances

    def rows(self) -> Tensor:
        """The points themselves, in new memory."""
        return torch.stack([self.vector(point) for point in self.weights]) if self.mixed else self.basis.rows.clone()

    def vector(self, point: Matrix) -> Tensor:
        if self.basis.pointers is not None:
            return native.combine(self.basis.pointers, self.basis.rows.shape[1], point[:-1])
        return self.moved_to(point[None]).per_coordinate(lambda block: block[0])

    def per_coordinate(self, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `reduce`, from (points, columns) to (columns,), one block of columns at a time."""
        rows = self.basis.rows
        weights = torch.from_numpy(self.weights[:, :-1].copy()).to(rows.device) if self.mixed else None
        result = rows.new_empty(rows.shape[1])
        for columns in column_blocks(rows):
            result[columns] = reduce(rows[:, columns] if weights is None else weights @ self.basis.block(columns))
        return result
