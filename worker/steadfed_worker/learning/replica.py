"""A client's copy of the model, brought up to date from a task."""

import zlib

import torch
from torch import Tensor

from steadfed_core.compressors.masks import mask
from steadfed_core.errors import ProtocolError
from steadfed_core.methods.values import Point
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import descend, from_bytes, to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task


class Replica:
    """It keeps the vectors between tasks only under a shared mask, where changes are short."""

    def __init__(self, plan: Plan, d: int, device: torch.device) -> None:
        self._d, self._device, self._lr = d, device, plan.method.lr
        self._k = plan.compression.common_count(d)
        self._vectors: list[Tensor] = []
        self._version = 0

    def update(self, task: Task) -> Point | None:
        """None if the task's changes do not lead from this copy to the coordinator's model."""
        model = task.head.model
        if sum(map(len, task.payload)) % (2 if model.half else 4):
            raise ProtocolError("a task's payload is not made of whole values")
        values = from_bytes(task.payload, self._device, half=model.half)
        if model.vectors:
            if model.vectors > 2 or len(values) != model.vectors * self._d:
                raise ProtocolError("a task's model has the wrong length")
            vectors = [values] if model.vectors == 1 else [part.clone() for part in values.split(self._d)]
        else:
            vectors, self._vectors = self._vectors, []
            if not self._catch_up(vectors, model, values):
                return None
        if self._k is not None:
            self._vectors, self._version = vectors, model.version
        if len(vectors) == 2:
            return Point(descend(vectors[0], vectors[1], self._lr), *vectors)
        if task.head.kind == pb.DIFFERENCE:
            raise ProtocolError("a difference needs two vectors")
        return Point(vectors[0])

    def _catch_up(self, vectors: list[Tensor], model: pb.Model, values: Tensor) -> bool:
        applied = self._version - (model.version - len(model.changes))
        if self._k is None or not vectors or not 0 <= applied <= len(model.changes):
            return False
        sizes = [self._k if seed else self._d for seed in model.changes]
        if sum(sizes) != len(values):
            raise ProtocolError("a task's changes have the wrong length")
        pieces = values.split(sizes) if sizes else ()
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
        return checksum == model.checksum
