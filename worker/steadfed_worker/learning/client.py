"""One client: turns a task into a reply. It opens no socket; both transports drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from steadfed_core import scaling
from steadfed_core.compression import Codec, Dense, Sparse, codec_for
from steadfed_core.errors import ProtocolError
from steadfed_core.randomness import derive_seed, generator
from steadfed_core.settings.federation import Plan
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer, Reply, Task, split_payload
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning import methods
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Objective
from steadfed_worker.learning.replica import Point, Replica
from steadfed_worker.learning.resources import SharedResources, Split
from steadfed_worker.learning.site_folder import SiteFolder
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

    @cached_property
    def as_decoded(self) -> Tensor:
        """What the coordinator sees."""
        return self.codec.decode(np.frombuffer(self.payload, np.uint8).copy(), self.vector.device)

    @property
    def as_sent(self) -> Tensor:
        """The same; but before masking if masks differ, as those do not compare."""
        unmasked = isinstance(self.codec, Sparse) and not self.codec.shared
        return self.vector if unmasked or self.codec == Dense(len(self.vector)) else self.as_decoded


class Client:
    """`rows` stand in for the site's file; `poison` changes its training examples. Both are for attackers."""

    def __init__(
        self,
        site: Site,
        resources: SharedResources,
        rows: Split | None = None,
        poison: Callable[[Examples], Examples] | None = None,
    ) -> None:
        plan, device = resources.plan, resources.device
        self.name, self.plan, self._resources, self._poison = site.name, plan, resources, poison
        self._folder = SiteFolder(site, plan, device)
        if rows is None:
            assert site.data is not None
            rows = resources.rows(site.data, site.loader, self._folder.secret)
        self._rows = rows
        self._replica = Replica(plan, resources.shared.d, device)
        self.objective: Objective | None = None  # once the scaling is known
        if not plan.data.awaits_scaling:
            self._adopt(plan)

    def _adopt(self, plan: Plan) -> None:
        train, test = self._resources.examples(self._rows, plan.data)
        if self._poison is not None:
            train = self._poison(train)
        self.objective = Objective(plan, self._resources.shared, train, test)

    def _summarise(self, task: pb.Task) -> Reply:
        train = self._rows[0]
        payload = scaling.pack(scaling.summarise(train.x, train.y if self.plan.data.classes is None else None))
        return Reply(pb.Reply(round=task.round, kind=task.kind, size=len(payload)), payload)

    def _take_scaling(self, task: Task) -> Task:
        """The task without the scaling at the start of its payload."""
        size = scaling.summary_bytes(self.plan.data)
        front, rest = split_payload(task.payload, size)
        if len(front) != size or not scaling.is_valid(combined := scaling.unpack(front)) or combined[1].min() <= 0:
            raise ProtocolError("a task's scaling is not valid")
        self._adopt(self.plan.with_scaling(scaling.as_scaling(combined)))
        return Task(task.head, rest)

    def work(self, task: Task) -> Update | Reply:
        """A repeated task gets the same answer. A reply that needs no vector is returned ready."""
        head = task.head
        if head.kind == pb.SUMMARY:
            return self._summarise(head)
        if head.kind not in _KINDS[self.plan.method.kind]:
            raise ProtocolError(f"{self.plan.method.kind} has no task of kind {head.kind}")
        point = self._replica.update(self._take_scaling(task) if head.scaling else task)
        if point is None or self.objective is None:
            return Reply(pb.Reply(round=head.round, kind=head.kind, resend=True))
        if head.kind in (pb.EVALUATE, pb.FINAL):
            return self._evaluate(head, point)
        update, memory = self.draw(head, point, "batches")
        self._folder.remember(head.last_accepted, head.round, memory)
        return update

    def draw(self, task: pb.Task, point: Point, purpose: str) -> tuple[Update, methods.Memory]:
        """Changes nothing. Another `purpose` gives other batches."""
        assert self.objective is not None
        secret, memory = self._folder.secret, self._folder.recall(task.last_accepted)
        rng = generator(secret, purpose, task.round)
        vector, memory = methods.compute(self.objective, task.kind, point, memory, rng)
        codec = codec_for(self.plan, len(vector), task.kind, task.mask_seed)
        return Update(task, point, vector, codec, derive_seed(secret, purpose, "rounding", task.round)), memory

    def _evaluate(self, task: pb.Task, point: Point) -> Reply:
        assert self.objective is not None
        start = self._folder.recall(task.last_accepted).private
        result = self.objective.evaluate(point.x, start, generator(self._folder.secret, "refit", task.round))
        if task.kind == pb.FINAL and np.isfinite(result.train_loss):
            self._folder.save_model(SiteModel(self.objective.plan, self.objective.shared, result.head))
        score = pb.Score(metric=result.metric, train_loss=result.train_loss)
        return Reply(pb.Reply(round=task.round, kind=task.kind, score=score))
