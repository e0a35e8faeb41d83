"""The values that pass between a method and the roles that run it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Protocol

import numpy as np

from steadfed_core.chains import Tensors
from steadfed_core.compressors import Compressor
from steadfed_core.deferred import Tensor
from steadfed_core.vectors import row_norms

Numbers = Mapping[str, Any]  # JSON values
ROSTER_LENGTH = "roster_length"  # among the numbers, under a reputation: the median length of the members' last replies


class RoundKind(Enum):
    """What a training round asks of its cohort. The values are those of `Kind` in federation.proto."""

    OPENING = 1
    MOMENTUM = 2
    FULL = 3
    DIFFERENCE = 4

    @property
    def is_full(self) -> bool:
        """Opening and full rounds go to the large cohort, and are neither compressed nor clipped."""
        return self in (RoundKind.OPENING, RoundKind.FULL)


@dataclass(frozen=True)
class Point:
    """Where a site computes. If the method looks back, `x` is `previous` after a step along `direction`."""

    x: Tensor
    previous: Tensor | None = None
    direction: Tensor | None = None


class Objective(Protocol):
    """A site's training loss in one round. Its private head is fitted inside `gradient`."""

    @property
    def rng(self) -> np.random.Generator:
        """The round's randomness. A repeated task gets the same."""

    def batch(self) -> Any:
        """A fresh minibatch of the method's `batch_size`."""

    def large_batch(self, size: int | None = None) -> Any:
        """That many rows, for the head too; by default all."""

    def gradient(self, x: Tensor, batch: Any, *, keep: bool = True) -> Tensor:
        """A new tensor. Without `keep`, the head and buffers are put back as they were before."""


@dataclass(frozen=True)
class State:
    """The coordinator's state: the model `x` and the last aggregate `g`, after `steps` steps.

    A checkpoint stores `tensors` and `numbers` by name, without knowing what they mean.
    """

    x: Tensor
    g: Tensor
    steps: int = 0
    tensors: Tensors = field(default_factory=dict)
    numbers: Numbers = field(default_factory=dict)

    @property
    def published(self) -> tuple[Tensor, ...]:
        """What lets a site work out its `Point`: x; or the previous x and the direction of the last step."""
        if "previous" not in self.tensors:
            return (self.x,)
        return self.tensors["previous"], self.tensors.get("direction", self.g)


@dataclass(frozen=True)
class Replies:
    """A round's accepted replies: the first `count` rows of `vectors`, which a method may overwrite.

    Further rows are zeros that stand in for silence. With `mask`, rows hold only those coordinates.
    `defend(vectors, start)` is the round's defence. If they are `expendable`, aggregating them empties `vectors`.
    If the defence is also given `in_blocks`, the new `g` may take the old one's memory.
    """

    kind: RoundKind
    vectors: Tensor
    count: int
    mask: Tensor | None
    compressor: Compressor
    defend: Callable[[Tensor, Tensor | None], Tensor]
    expendable: bool = False
    in_blocks: Callable[[Tensor, Tensor | None], Iterator[tuple[slice, Tensor]]] | None = None

    def distances_to(self, vector: Tensor) -> list[float]:
        return row_norms(self.vectors[: self.count], vector).tolist()

    def _defend_into(self, g: Tensor, *, adding: bool) -> list[float]:
        """Adds the defence's result to `g`, or puts it there. Returns the replies' distances from that result."""
        assert self.in_blocks is not None
        squares = np.zeros(self.count)
        for columns, defended in self.in_blocks(self.vectors, None if adding else g):
            squares += row_norms(self.vectors[: self.count, columns], defended).cpu().numpy() ** 2
            g[columns] = defended.add_(g[columns]) if adding else defended
        return list(map(math.sqrt, squares))


@dataclass(frozen=True)
class Aggregate:
    """The new `g`, and how it came about."""

    g: Tensor
    defended: Tensor  # the defence's result, which compares with the rows as clipping left them
    radius: float | None
    clipped: list[bool]
    median_norm: float | None  # of the replies before clipping; measured only if `clip` is set
    distances: list[float] | None = None  # from each reply to `defended`, if the replies are gone


@dataclass(frozen=True)
class Lengths:
    """The norms seen in one round, from which a method sets later clipping radii."""

    kind: RoundKind
    replies: float  # their median
    aggregate: float
    stretch: float  # by how much the compressor lengthens a vector


@dataclass(frozen=True)
class Step:
    """A round's outcome."""

    state: State
    changed: Tensor | None  # the only coordinates at which the last published vector changed; None for any
    radius: float | None
    clipped: list[bool]
    distances: list[float]  # from each reply, once clipped, to the defence's result
    barred: list[str] = field(default_factory=list)  # on the whole roster
