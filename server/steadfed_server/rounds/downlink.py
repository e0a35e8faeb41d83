"""Sends each client the model, or only the changes that it missed when those are smaller."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor
from zlib_ng.zlib_ng import crc32

from steadfed_core.methods.values import State
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import descend, to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer

_MAX_CHANGES = 4096  # keeps a task's head small
_SEED_BYTES = 8


class Downlink:
    """Changes are short only under a shared mask. `is_seeded` says that the first weights follow from the seed.

    Under bfloat16, clients see x rounded to bfloat16, until the final download. A method that looks back never does:
    the rounding would drown the difference between two points. Nor does one whose changes are rounded.
    """

    def __init__(self, state: State, plan: Plan, *, is_seeded: bool) -> None:
        self._plan, self._catch_up = plan, plan.compression.common_count(len(state.x)) is not None
        self._half = plan.wire_type == "bfloat16" and len(state.published) == 1 and not plan.rounds_changes
        self._known = 0 if is_seeded and plan.rounds_changes else -_MAX_CHANGES - 1  # the version that a newcomer has
        self._changes: deque[tuple[int, Buffer]] = deque()
        self._held: dict[str, int] = {}
        self._final: Buffer | None = None
        self._show(state)

    def _show(self, state: State) -> None:
        self._state = state
        self._serialised: dict[int, Buffer] = {}
        self._checksum = 0
        if self._catch_up:
            for piece in self._vectors(pb.DIFFERENCE):
                self._checksum = crc32(piece, self._checksum)

    def _vectors(self, kind: pb.Kind) -> list[Buffer]:
        """Each vector leaves the device once a round, however many clients get it."""
        vectors = self._state.published if self._catch_up or kind == pb.DIFFERENCE else (self._state.x,)
        for vector in vectors:
            if id(vector) not in self._serialised:
                self._serialised[id(vector)] = to_bytes(vector, half=self._half)
        return [self._serialised[id(vector)] for vector in vectors]

    def advance(self, state: State, mask_seed: int, mask: Tensor | None, rounding_seed: int) -> State:
        """After a step that changed the last published vector only at `mask`; or with None, anywhere.

        Returns the state to go on from. If the change is rounded, the coordinator takes the same step as its clients.
        """
        if not self._catch_up:
            self._show(state)
            return state
        where = slice(None) if mask is None else mask
        values = state.published[-1][where]
        if (codec := self._plan.change_codec(len(values), masked=mask is not None)) is None:
            change: Buffer = to_bytes(values, half=self._half)
        else:
            vector = self._state.published[-1].clone()
            change = codec.encode(values - vector[where], rounding_seed)
            vector[where] += codec.decode(np.frombuffer(change, np.uint8), vector.device)
            state = self._publishing(state, vector)
        self._show(state)
        self._changes.append((0 if mask is None else mask_seed, change))
        excess = sum(_SEED_BYTES + len(values) for _, values in self._changes)
        excess -= sum(map(len, self._vectors(pb.DIFFERENCE)))
        while self._changes and (excess >= 0 or len(self._changes) > _MAX_CHANGES):
            excess -= _SEED_BYTES + len(self._changes.popleft()[1])
        return state

    def _publishing(self, state: State, vector: Tensor) -> State:
        if len(state.published) == 1:
            return replace(state, x=vector)
        return replace(state, x=descend(state.published[0], vector, self._plan.method.lr), g=vector)

    def end_with(self, x: Tensor) -> None:
        """The final download is this, in place of the present model."""
        self._final = to_bytes(x)

    def confirm(self, name: str) -> None:
        """The client has answered a task for the present model."""
        if self._catch_up:
            self._held[name] = self._state.steps

    def model_for(self, name: str, kind: pb.Kind, *, whole: bool) -> tuple[pb.Model, Sequence[Buffer]]:
        if kind == pb.FINAL and (self._half or self._final is not None):
            final = to_bytes(self._state.x) if self._final is None else self._final
            return pb.Model(version=self._state.steps, vectors=1), [final]
        model = pb.Model(version=self._state.steps, checksum=self._checksum, half=self._half)
        missed = self._state.steps - self._held.get(name, self._known)
        if whole or missed > len(self._changes):
            vectors = self._vectors(kind)
            model.vectors = len(vectors)
            return model, vectors
        changes = list(islice(self._changes, len(self._changes) - missed, None))
        model.changes.extend(seed for seed, _ in changes)
        return model, [values for _, values in changes]
