"""A site's answer to a training task: its method's reply, passed through the outgoing chain."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from torch import Tensor

from steadfed_core import contracts
from steadfed_core.chains import Tensors, apply_chain, start_chain
from steadfed_core.compressors.base import Codec
from steadfed_core.compressors.dense import Dense
from steadfed_core.methods import values
from steadfed_core.methods.values import Point, RoundKind
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import Buffer
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from steadfed_runtime.wire.kinds import ROUND_KINDS
from steadfed_worker.learning.objective import Objective, Private, RoundObjective


@dataclass(frozen=True)
class Memory:
    """What a client carries from one accepted round to the next. `tensors` are its method's and its chain's."""

    tensors: Tensors = field(default_factory=dict)
    private: Private = field(default_factory=Private)


@dataclass(frozen=True)
class Update:
    """An honest vector, before and after compression. `seed` rounds it."""

    task: pb.Task
    point: Point
    vector: Tensor
    codec: Codec
    seed: int
    is_scattered: bool  # whether its payload holds coordinates that the others' do not

    @property
    def kind(self) -> RoundKind:
        return ROUND_KINDS[self.task.kind]

    def reply(self, payload: Buffer | None = None) -> Reply:
        """With its own payload, or an attacker's."""
        payload = self.payload if payload is None else payload
        return Reply(pb.Reply(round=self.task.round, kind=self.task.kind, size=len(payload)), payload)

    @cached_property
    def payload(self) -> Buffer:
        return contracts.payload(self.codec, self.vector, self.seed)

    @cached_property
    def as_decoded(self) -> Tensor:
        """What the coordinator sees."""
        return self.codec.decode(np.frombuffer(self.payload, np.uint8).copy(), self.vector.device)

    @property
    def as_sent(self) -> Tensor:
        """The same; but before compression if it is scattered, as such vectors do not compare."""
        return self.vector if self.is_scattered or self.codec == Dense(len(self.vector)) else self.as_decoded


def encoding(plan: Plan, task: pb.Task, d: int) -> tuple[Codec, bool]:
    """The codec of a reply to the task, and whether it is scattered."""
    kind = ROUND_KINDS[task.kind]
    return plan.codec(d, kind, task.mask_seed), plan.compression.is_scattered and not kind.is_full


class Turn(values.Objective, Protocol):
    """What a method is given in one round, and the site's own state after it."""

    private: Private


def compute(
    objective: Objective, task: pb.Task, point: Point, memory: Memory, rng: np.random.Generator, seed: int = 0
) -> tuple[Update, Memory]:
    """Changes nothing: the memory that it returns counts only if the reply is accepted."""
    return take_turn(objective.plan, RoundObjective(objective, memory.private, rng), task, point, memory, seed)


def take_turn(plan: Plan, turn: Turn, task: pb.Task, point: Point, memory: Memory, seed: int) -> tuple[Update, Memory]:
    """As `compute`. The rows are reached through `turn` alone."""
    kind = ROUND_KINDS[task.kind]
    vector, kept = contracts.reply(plan.method, plan.method.reply(kind, point, turn, memory.tensors), point.x)
    vector, limits = apply_chain(plan.method.outgoing(), vector, memory.tensors)
    codec, is_scattered = encoding(plan, task, len(point.x))
    if kind.is_full:
        compression = start_chain(plan.compression.outgoing(codec, seed), vector)
    else:
        vector, compression = apply_chain(plan.compression.outgoing(codec, seed), vector, memory.tensors)
    update = Update(task, point, vector, codec, seed, is_scattered)
    return update, Memory({**kept, **limits, **compression}, turn.private)
