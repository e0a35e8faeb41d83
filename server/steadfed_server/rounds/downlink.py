"""Sends each client the model, or only the changes that it missed when those are smaller."""

import zlib
from collections import deque
from collections.abc import Sequence
from itertools import islice

from torch import Tensor

from steadfed_core.methods.values import State
from steadfed_core.vectors import to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer

_MAX_CHANGES = 4096  # keeps a task's head small
_SEED_BYTES = 8


class Downlink:
    """Changes are short only under a shared mask; `catch_up` says whether there is one.

    With `half`, clients see x rounded to bfloat16, until the final download. A method that looks back never does:
    the rounding would drown the difference between two points.
    """

    def __init__(self, state: State, *, catch_up: bool, half: bool) -> None:
        self._catch_up, self._half = catch_up, half and len(state.published) == 1
        self._changes: deque[tuple[int, Buffer]] = deque()
        self._held: dict[str, int] = {}
        self._show(state)

    def _show(self, state: State) -> None:
        self._state = state
        self._serialised: dict[int, Buffer] = {}
        self._checksum = 0
        if self._catch_up:
            for piece in self._vectors(pb.DIFFERENCE):
                self._checksum = zlib.crc32(piece, self._checksum)

    def _vectors(self, kind: pb.Kind) -> list[Buffer]:
        """Each vector leaves the device once a round, however many clients get it."""
        vectors = self._state.published if self._catch_up or kind == pb.DIFFERENCE else (self._state.x,)
        for vector in vectors:
            if id(vector) not in self._serialised:
                self._serialised[id(vector)] = to_bytes(vector, half=self._half)
        return [self._serialised[id(vector)] for vector in vectors]

    def advance(self, state: State, mask_seed: int, mask: Tensor | None) -> None:
        """After a step that changed the last published vector only at `mask`; or with None, anywhere."""
        self._show(state)
        if not self._catch_up:
            return
        changed = state.published[-1]
        seed, values = (0, changed) if mask is None else (mask_seed, changed[mask])
        self._changes.append((seed, to_bytes(values, half=self._half)))
        excess = sum(_SEED_BYTES + len(values) for _, values in self._changes)
        excess -= sum(map(len, self._vectors(pb.DIFFERENCE)))
        while self._changes and (excess >= 0 or len(self._changes) > _MAX_CHANGES):
            excess -= _SEED_BYTES + len(self._changes.popleft()[1])

    def confirm(self, name: str) -> None:
        """The client has answered a task for the present model."""
        if self._catch_up:
            self._held[name] = self._state.steps

    def model_for(self, name: str, kind: pb.Kind, *, whole: bool) -> tuple[pb.Model, Sequence[Buffer]]:
        if self._half and kind == pb.FINAL:
            return pb.Model(version=self._state.steps, vectors=1), [to_bytes(self._state.x)]
        model = pb.Model(version=self._state.steps, checksum=self._checksum, half=self._half)
        missed = self._state.steps - self._held.get(name, -len(self._changes) - 1)
        if whole or missed > len(self._changes):
            vectors = self._vectors(kind)
            model.vectors = len(vectors)
            return model, vectors
        changes = list(islice(self._changes, len(self._changes) - missed, None))
        model.changes.extend(seed for seed, _ in changes)
        return model, [values for _, values in changes]
