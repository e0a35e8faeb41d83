"""One client: turns a task into a reply. It opens no socket; both transports drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from steadfed_core.compression import Codec, Sparse, codec_for
from steadfed_core.errors import ProtocolError
from steadfed_core.models.network import Network
from steadfed_core.randomness import derive_seed, generator
from steadfed_core.settings.federation import Plan
from steadfed_core.wire import federation_pb2 as pb
from steadfed_core.wire.framing import Buffer, Reply, Task
from steadfed_worker import methods
from steadfed_worker.data.rows import Rows
from steadfed_worker.data.site import read_site, split
from steadfed_worker.examples import Examples
from steadfed_worker.folder import SiteFolder
from steadfed_worker.objective import Objective
from steadfed_worker.replica import Point, Replica
from steadfed_worker.site import Site

_KINDS = {
    "momentum": (pb.OPENING, pb.MOMENTUM, pb.EVALUATE, pb.FINAL),
    "marina": (pb.OPENING, pb.FULL, pb.DIFFERENCE, pb.EVALUATE, pb.FINAL),
}


@dataclass(frozen=True)
class Update:
    """An honest answer to a training task, before and after compression."""

    task: pb.Task
    point: Point
    vector: Tensor
    codec: Codec
    seed: int

    @cached_property
    def payload(self) -> Buffer:
        return self.codec.encode(self.vector, self.seed)

    def reply(self, payload: Buffer | None = None) -> Reply:
        payload = self.payload if payload is None else payload
        return Reply(pb.Reply(round=self.task.round, kind=self.task.kind, size=len(payload)), payload)

    def as_sent(self) -> Tensor:
        """What the coordinator decodes; but before masking if masks differ, as those do not compare."""
        if isinstance(self.codec, Sparse) and not self.codec.shared:
            return self.vector
        return self.codec.decode(np.frombuffer(self.payload, np.uint8).copy(), self.vector.device)


class Workshop:
    """What the clients of one process share: the plan, one network, and files that several of them read."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.network = Network(plan.model, plan.data, plan.seed, device)
        self._loaded: dict[object, tuple[Examples, Examples]] = {}

    def initial_x(self) -> Tensor:
        return Network(self.plan.model, self.plan.data, self.plan.seed, self.device).x

    def examples(self, site: Site, secret: bytes, invent: Callable[[], Rows] | None) -> tuple[Examples, Examples]:
        if site.data in self._loaded:
            return self._loaded[site.data]
        if site.data is not None:
            rows = read_site(site.data, self.plan.data)
        else:
            assert invent is not None
            rows = invent()
        train, test = (Examples.of(part, self.plan.data, self.device) for part in split(rows, self.plan.data, secret))
        if rows.is_train is not None:
            self._loaded[site.data] = train, test
        return train, test


class Client:
    def __init__(self, site: Site, workshop: Workshop, invent: Callable[[], Rows] | None = None) -> None:
        plan, device = workshop.plan, workshop.device
        self.name, self.plan = site.name, plan
        self._folder = SiteFolder(site.state, site.name, plan, device, secret=site.secret, durable=site.durable)
        self.objective = Objective(plan, workshop.network, *workshop.examples(site, self._folder.secret, invent))
        self._replica = Replica(plan, workshop.network.d, device)

    def work(self, task: Task) -> Update | Reply:
        """A repeated task gets the same answer. A reply that needs no vector is returned ready."""
        head = task.head
        if head.kind not in _KINDS[self.plan.method.kind]:
            raise ProtocolError(f"{self.plan.method.kind} has no task of kind {head.kind}")
        point = self._replica.update(task)
        if point is None:
            return Reply(pb.Reply(round=head.round, kind=head.kind, resend=True))
        if head.kind in (pb.EVALUATE, pb.FINAL):
            return self._evaluate(head, point)
        update, memory = self.draw(head, point, "batches")
        self._folder.remember(head.last_accepted, head.round, memory)
        return update

    def draw(self, task: pb.Task, point: Point, purpose: str) -> tuple[Update, methods.Memory]:
        """Changes nothing. Another `purpose` gives other batches."""
        secret, memory = self._folder.secret, self._folder.recall(task.last_accepted)
        rng = generator(secret, purpose, task.round)
        vector, memory = methods.compute(self.objective, task.kind, point, memory, rng)
        codec = codec_for(self.plan.compression, len(vector), task.kind, task.mask_seed)
        return Update(task, point, vector, codec, derive_seed(secret, purpose, "rounding", task.round)), memory

    def _evaluate(self, task: pb.Task, point: Point) -> Reply:
        start = self._folder.recall(task.last_accepted).head
        result = self.objective.evaluate(point.x, start, generator(self._folder.secret, "refit", task.round))
        if task.kind == pb.FINAL and np.isfinite(result.train_loss):
            self._folder.save_model(self.objective.network.named(point.x), result.head)
        score = pb.Score(metric=result.metric, train_loss=result.train_loss)
        return Reply(pb.Reply(round=task.round, kind=task.kind, score=score))
