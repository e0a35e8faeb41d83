"""A client's copy of the model, brought up to date from a task."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from steadfed_core.compressors.masks import mask
from steadfed_core.errors import ProtocolError
from steadfed_core.methods.values import Point
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import descend, from_bytes, to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task


@dataclass(frozen=True)
class _Copy:
    """One version of the model. Its tensors never change. `checksum` is None if it came whole."""

    version: int
    vectors: list[Tensor]
    point: Point
    checksum: int | None


@dataclass
class Latest:
    """The copy that a client of this process made last. The rest of its cohort take it as it is."""

    copy: _Copy | None = None


class Replica:
    """It keeps the vectors between tasks only under a shared mask, where changes are short."""

    def __init__(self, plan: Plan, d: int, device: torch.device, latest: Latest | None = None) -> None:
        self._d, self._device, self._lr = d, device, plan.method.lr
        self._k = plan.compression.common_count(d)
        self._latest = latest or Latest()
        self._own: _Copy | None = None

    def update(self, task: Task) -> Point | None:
        """None if the task's changes do not lead from this copy to the coordinator's model."""
        count, rest = divmod(sum(map(len, task.payload)), 2 if task.head.model.half else 4)
        if rest:
            raise ProtocolError("a task's payload is not made of whole values")
        copy = self._whole(task, count) if task.head.model.vectors else self._catch_up(task, count)
        if self._k is not None:
            self._own = self._latest.copy = copy
        if copy is None:
            return None
        if len(copy.vectors) == 1 and task.head.kind == pb.DIFFERENCE:
            raise ProtocolError("a difference needs two vectors")
        return copy.point

    def _whole(self, task: Task, count: int) -> _Copy:
        model = task.head.model
        if model.vectors > 2 or count != model.vectors * self._d:
            raise ProtocolError("a task's model has the wrong length")
        values = from_bytes(task.payload, self._device, half=model.half)
        vectors = [values] if model.vectors == 1 else [part.clone() for part in values.split(self._d)]
        return _Copy(model.version, vectors, self._point(vectors), None)

    def _point(self, vectors: list[Tensor]) -> Point:
        return Point(descend(vectors[0], vectors[1], self._lr), *vectors) if len(vectors) == 2 else Point(vectors[0])

    def _catch_up(self, task: Task, count: int) -> _Copy | None:
        model = task.head.model
        reach = range(model.version - len(model.changes), model.version + 1)
        starts = [copy for copy in (self._latest.copy, self._own) if copy is not None and copy.version in reach]
        if self._k is None or not starts:
            return None
        sizes = [self._k if seed else self._d for seed in model.changes]
        if sum(sizes) != count:
            raise ProtocolError("a task's changes have the wrong length")
        start = max(starts, key=lambda copy: copy.version)
        if (start.version, start.checksum) == (model.version, model.checksum):
            return start
        vectors, applied = [*start.vectors[:-1], start.vectors[-1].clone()], start.version - reach.start
        pieces = from_bytes(task.payload, self._device, half=model.half).split(sizes) if sizes else ()
        for seed, new in zip(model.changes[applied:], pieces[applied:], strict=True):
            if len(vectors) == 2:
                vectors[0] = descend(vectors[0], vectors[1], self._lr)
            if seed:
                vectors[-1].index_copy_(0, mask(seed, self._d, self._k).to(self._device), new)
            else:
                vectors[-1].copy_(new)
        checksum = 0
        for vector in vectors:
            checksum = zlib.crc32(to_bytes(vector, half=model.half), checksum)
        return _Copy(model.version, vectors, self._point(vectors), checksum) if checksum == model.checksum else None
