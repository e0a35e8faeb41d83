"""A client's copy of the model, brought up to date from a task."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor
from zlib_ng.zlib_ng import crc32

from steadfed_core.compressors.dense import Dense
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

    @classmethod
    def at_first(cls, plan: Plan, x: Tensor) -> "Latest":
        """Where every byte counts, the weights that the seed gave stand in for the first download."""
        if not plan.rounds_changes:
            return cls()
        vectors = list(plan.method.start(x.detach().clone()).published)
        return cls(_Copy(0, vectors, _point(vectors, plan.method.lr), _checksum(vectors, half=False)))


def _point(vectors: list[Tensor], lr: float) -> Point:
    return Point(descend(vectors[0], vectors[1], lr), *vectors) if len(vectors) == 2 else Point(vectors[0])


def _checksum(vectors: list[Tensor], *, half: bool) -> int:
    checksum = 0
    for vector in vectors:
        checksum = crc32(to_bytes(vector, half=half), checksum)
    return checksum


class Replica:
    """It keeps the vectors between tasks only under a shared mask, where changes are short."""

    def __init__(self, plan: Plan, d: int, device: torch.device, latest: Latest | None = None) -> None:
        self._plan, self._d, self._device, self._lr = plan, d, device, plan.method.lr
        self._k = plan.compression.common_count(d)
        self._latest = latest or Latest()
        self._own: _Copy | None = None

    def update(self, task: Task) -> Point | None:
        """None if the task's changes do not lead from this copy to the coordinator's model."""
        size, width = sum(map(len, task.payload)), 2 if task.head.model.half else 4
        if size % width and not self._plan.rounds_changes:
            raise ProtocolError("a task's payload is not made of whole values")
        copy = self._whole(task, size, width) if task.head.model.vectors else self._catch_up(task, size, width)
        if self._k is not None:
            self._own = self._latest.copy = copy
        if copy is None:
            return None
        if len(copy.vectors) == 1 and task.head.kind == pb.DIFFERENCE:
            raise ProtocolError("a difference needs two vectors")
        return copy.point

    def _whole(self, task: Task, size: int, width: int) -> _Copy:
        model = task.head.model
        if model.vectors > 2 or size != model.vectors * self._d * width:
            raise ProtocolError("a task's model has the wrong length")
        values = from_bytes(task.payload, self._device, half=model.half)
        vectors = [values] if model.vectors == 1 else [part.clone() for part in values.split(self._d)]
        return _Copy(model.version, vectors, _point(vectors, self._lr), None)

    def _catch_up(self, task: Task, size: int, width: int) -> _Copy | None:
        model = task.head.model
        reach = range(model.version - len(model.changes), model.version + 1)
        starts = [copy for copy in (self._latest.copy, self._own) if copy is not None and copy.version in reach]
        if self._k is None or not starts:
            return None
        counts = {True: self._k, False: self._d}  # by whether a change has a mask
        codecs = {masked: self._plan.change_codec(count, masked=masked) for masked, count in counts.items()}
        sizes = {masked: codec.size if codec else width * counts[masked] for masked, codec in codecs.items()}
        ends = [0, *accumulate(sizes[bool(seed)] for seed in model.changes)]
        if ends[-1] != size:
            raise ProtocolError("a task's changes have the wrong length")
        start = max(starts, key=lambda copy: copy.version)
        if (start.version, start.checksum) == (model.version, model.checksum):
            return start
        vectors, applied = [*start.vectors[:-1], start.vectors[-1].clone()], start.version - reach.start
        payload = np.frombuffer(bytearray().join(task.payload), np.uint8)
        for seed, (first, end) in zip(model.changes[applied:], pairwise(ends[applied:]), strict=True):
            if len(vectors) == 2:
                vectors[0] = descend(vectors[0], vectors[1], self._lr)
            where = mask(seed, self._d, self._k).to(self._device) if seed else slice(None)
            if (codec := codecs[bool(seed)]) is None:
                vectors[-1][where] = Dense(counts[bool(seed)], model.half).decode(payload[first:end], self._device)
            else:
                vectors[-1][where] += codec.decode(payload[first:end], self._device)
        if (checksum := _checksum(vectors, half=model.half)) != model.checksum:
            return None
        return _Copy(model.version, vectors, _point(vectors, self._lr), checksum)
