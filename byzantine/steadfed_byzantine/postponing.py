"""An attacker's honest work, put off until something reads it. Most attacks that see the honest vectors never do.

Each vector follows from the memory that the one before left, so reading one does all the work before it, in order.
The results are the same to the last bit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from steadfed_core.methods.values import Point
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import Buffer, to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.update import Memory, Update, encoding
from steadfed_worker.transport.tap import Note

_MOST_BYTES = 2**28  # of the models that waiting work holds on to


@dataclass
class _Job:
    train: Callable[[pb.Task, Point], Update]
    task: pb.Task
    point: Point
    vector: Tensor | None = None


class Backlog:
    """The work that the attackers of one process have put off."""

    def __init__(self) -> None:
        self._jobs: list[_Job] = []
        self._bytes = 0

    def add(self, train: Callable[[pb.Task, Point], Update], task: pb.Task, point: Point) -> Callable[[], Tensor]:
        """Returns how to get the vector."""
        if self._bytes > _MOST_BYTES:
            self.clear()
        if self._jobs and self._jobs[-1].task.round == task.round:
            point = self._jobs[-1].point  # a round has one model, so one copy is kept
        else:
            self._bytes += sum(each.nbytes for each in (point.x, point.previous, point.direction) if each is not None)
        self._jobs.append(job := _Job(train, task, point))

        def vector() -> Tensor:
            if job.vector is None:
                self.clear()
            assert job.vector is not None
            return job.vector

        return vector

    def clear(self) -> None:
        """Does all the work."""
        jobs, self._jobs, self._bytes = self._jobs[::-1], [], 0
        while jobs:
            job = jobs.pop()
            job.vector = job.train(job.task, job.point).vector


class PostponingClient(Client):
    """With a `backlog`, it trains only when a vector is read. Its evaluations must then not depend on its training."""

    backlog: Backlog | None = None

    def train(self, task: pb.Task, point: Point) -> Update:
        if self.backlog is None:
            return super().train(task, point)
        seed = self.rounding_seed(task, "batches")
        return _PostponedUpdate(self.plan, task, point, seed, self.backlog.add(super().train, task, point))

    def draw(self, task: pb.Task, point: Point, purpose: str) -> tuple[Update, Memory]:
        if self.backlog is not None:
            self.backlog.clear()
        return super().draw(task, point, purpose)


class _PostponedUpdate(Update):
    _vector: Callable[[], Tensor]

    def __init__(self, plan: Plan, task: pb.Task, point: Point, seed: int, vector: Callable[[], Tensor]) -> None:
        codec, is_scattered = encoding(plan, task, len(point.x))
        vars(self).update(task=task, point=point, codec=codec, seed=seed, is_scattered=is_scattered, _vector=vector)

    @cached_property
    def vector(self) -> Tensor:
        return self._vector()


class PromisedNote(Note):
    """An attacker's note in a round where an honest client's was `heard`: that one has the size, and the context."""

    _update: Update
    _size: int

    def __init__(self, update: Update, client: str, heard: Note) -> None:
        vars(self).update(round=heard.round, client=client, attacker=True, _update=update, _size=heard.size)

    @property
    def size(self) -> int:
        return self._size

    @cached_property
    def vector(self) -> Buffer:
        return to_bytes(self._update.as_sent)
