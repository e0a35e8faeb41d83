"""The worker's half of each method: from a task and the client's memory, a vector and a new memory."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from steadfed_core.settings.method import Marina, Momentum
from steadfed_core.settings.model import SgdHead
from steadfed_core.vectors import clip_rows_, descend
from steadfed_core.wire import federation_pb2 as pb
from steadfed_worker.heads import Head
from steadfed_worker.objective import Objective
from steadfed_worker.replica import Point


@dataclass(frozen=True)
class Memory:
    """What a client carries from one accepted round to the next."""

    momentum: Tensor | None = None
    head: Head | None = None


def compute(
    objective: Objective, kind: pb.Kind, point: Point, memory: Memory, rng: np.random.Generator
) -> tuple[Tensor, Memory]:
    method = objective.plan.method
    if isinstance(method, Marina):
        vector, head = _marina(method, objective, kind, point, memory.head, rng)
        momentum = None
    else:
        gradient, head = _local_gradient(method, objective, point.x, memory.head, rng)
        vector = momentum = gradient.mul_(1 - method.beta)
        if memory.momentum is not None:
            momentum.add_(memory.momentum, alpha=method.beta)
        if method.update_norm is not None:
            vector = momentum.clone()
            clip_rows_(vector[None], method.update_norm)
    return vector, Memory(momentum, head if isinstance(objective.plan.model.head, SgdHead) else None)


def _local_gradient(
    method: Momentum, objective: Objective, x: Tensor, head: Head | None, rng: np.random.Generator
) -> tuple[Tensor, Head | None]:
    """The displacement of the local steps over their rate, which is the sum of their gradients."""
    total, head = objective.gradient(x, objective.sample(rng), head)
    for _ in range(method.local_steps - 1):
        moved = descend(x, total, method.local_lr or method.lr)
        gradient, head = objective.gradient(moved, objective.sample(rng), head)
        total += gradient
    return total, head


def _marina(
    method: Marina, objective: Objective, kind: pb.Kind, point: Point, start: Head | None, rng: np.random.Generator
) -> tuple[Tensor, Head | None]:
    if kind != pb.DIFFERENCE:
        size = method.full_batch_size
        everything = size is None or size >= len(objective.train)
        return objective.gradient(point.x, objective.everything() if everything else objective.sample(rng, size), start)
    assert point.previous is not None
    sample = objective.sample(rng)
    before, _ = objective.gradient(point.previous, sample, start)
    now, head = objective.gradient(point.x, sample, start)
    return now.sub_(before), head
