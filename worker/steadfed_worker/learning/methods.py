"""The worker's half of each method: from a task and the client's memory, a vector and a new memory."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from steadfed_core.settings.method import Marina, Momentum
from steadfed_core.vectors import clip_rows_, descend
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.learning.objective import Objective, Private
from steadfed_worker.learning.replica import Point


@dataclass(frozen=True)
class Memory:
    """What a client carries from one accepted round to the next."""

    momentum: Tensor | None = None
    private: Private = field(default_factory=Private)


def compute(
    objective: Objective, kind: pb.Kind, point: Point, memory: Memory, rng: np.random.Generator
) -> tuple[Tensor, Memory]:
    method = objective.plan.method
    if isinstance(method, Marina):
        vector, private = _marina(method, objective, kind, point, memory.private, rng)
        momentum = None
    else:
        gradient, private = _local_gradient(method, objective, point.x, memory.private, rng)
        vector = momentum = gradient.mul_(1 - method.beta)
        if memory.momentum is not None:
            momentum.add_(memory.momentum, alpha=method.beta)
        if method.update_norm is not None:
            vector = momentum.clone()
            clip_rows_(vector[None], method.update_norm)
    return vector, Memory(momentum, private)


def _local_gradient(
    method: Momentum, objective: Objective, x: Tensor, private: Private, rng: np.random.Generator
) -> tuple[Tensor, Private]:
    """The displacement of the local steps over their rate, which is the sum of their gradients."""
    total, private = objective.gradient(x, objective.sample(rng), private)
    for _ in range(method.local_steps - 1):
        moved = descend(x, total, method.local_lr or method.lr)
        gradient, private = objective.gradient(moved, objective.sample(rng), private)
        total += gradient
    return total, private


def _marina(
    method: Marina, objective: Objective, kind: pb.Kind, point: Point, start: Private, rng: np.random.Generator
) -> tuple[Tensor, Private]:
    if kind != pb.DIFFERENCE:
        size = method.full_batch_size
        everything = size is None or size >= len(objective.train)
        return objective.gradient(
            point.x, objective.everything(rng) if everything else objective.sample(rng, size), start
        )
    assert point.previous is not None
    sample = objective.sample(rng)
    before, _ = objective.gradient(point.previous, sample, start)
    now, private = objective.gradient(point.x, sample, start)
    return now.sub_(before), private
