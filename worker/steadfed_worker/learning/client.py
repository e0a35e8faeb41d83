"""One client: turns a task into a reply. It opens no socket; both transports drive it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from steadfed_core import scaling
from steadfed_core.errors import ProtocolError
from steadfed_core.methods.values import Point
from steadfed_core.randomness import derive_seed, generator
from steadfed_core.settings.federation import Plan
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task, split_payload
from steadfed_runtime.wire.kinds import ROUND_KINDS
from steadfed_worker.consent.small_groups import without_small_groups
from steadfed_worker.learning.evaluation import Evaluation
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Fitted, Objective
from steadfed_worker.learning.replica import Replica
from steadfed_worker.learning.resources import SharedResources, Split
from steadfed_worker.learning.site_folder import SiteFolder
from steadfed_worker.learning.update import Memory, Update, compute, take_turn
from steadfed_worker.privacy.reading import read_what_fits
from steadfed_worker.privacy.record import refuse_without_noise
from steadfed_worker.site import Site

if TYPE_CHECKING:
    from steadfed_worker.privacy.gate import Gate


class Client:
    """`rows` stand in for the site's file; `poison` changes its training examples. Both are for attackers.

    Under privacy, all that it sends is made by its `gate`.
    """

    def __init__(
        self,
        site: Site,
        resources: SharedResources,
        rows: Split | None = None,
        poison: Callable[[Examples], Examples] | None = None,
    ) -> None:
        plan, device = resources.plan, resources.device
        self.name, self.plan, self.resources, self._poison = site.name, plan, resources, poison
        self._folder = SiteFolder(site, plan, device)
        self.gate = self._gate_for(site, rows)
        if self.gate is not None:
            rows = self.gate.rows
        elif rows is None:
            assert site.data is not None
            rows = without_small_groups(resources.rows(site.data, site.loader, self._folder.split), plan, site.consent)
        self._evaluation = Evaluation(self._folder, resources, rows, insists=site.safety_net)
        self._rows = self._evaluation.rows
        self._replica = Replica(plan, resources.shared.d, device, resources.latest)
        self.objective: Objective | None = None  # once the scaling is known
        if not plan.data.awaits_scaling:
            self._adopt(plan)

    def _gate_for(self, site: Site, given: Split | None) -> "Gate | None":
        if self.plan.privacy is None:
            refuse_without_noise(site.state)
            return None
        from steadfed_worker.privacy.gate import Gate  # Opacus takes a second to import

        rows = given if site.data is None else read_what_fits(site.data, self.plan.data, site.loader, self.plan.model)
        assert rows is not None
        return Gate(site, self.resources, rows, self._folder.secret, metered=self._poison is None)

    def _adopt(self, plan: Plan) -> None:
        self.objective = self._objective_of(self._rows, plan)
        if self.gate is not None:  # it holds none out, as which those are would depend on the other rows
            self.gate.adopt(self._objective_of(self.gate.rows, plan))

    def _objective_of(self, rows: Split, plan: Plan) -> Objective:
        train, test = self.resources.examples(rows, plan)
        return Objective(plan, self.resources.shared, train if self._poison is None else self._poison(train), test)

    def _summarise(self, task: pb.Task) -> Reply:
        train = self._rows[0]
        x, target = self.plan.data.without_ids(train.x), self.plan.problem.summarised(train.y)
        payload = scaling.pack(scaling.summarise(x, target))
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
        if self.gate is not None:
            return self.gate.answer(task, self)
        head = task.head
        if head.kind == pb.SUMMARY:
            return self._summarise(head)
        evaluates = head.kind in (pb.EVALUATE, pb.FINAL)
        if not evaluates and ROUND_KINDS.get(head.kind) not in self.plan.method.kinds:
            raise ProtocolError(f"{self.plan.method.kind} has no task of kind {head.kind}")
        if (point := self.locate(task)) is None:
            return Reply(pb.Reply(round=head.round, kind=head.kind, resend=True))
        if evaluates:
            return self.evaluate(head, point)
        return self.train(head, point)

    def locate(self, task: Task) -> Point | None:
        """The task's model; None if it must be sent again, whole and with the scaling."""
        point = self._replica.update(self._take_scaling(task) if task.head.scaling else task)
        return None if self.objective is None else point

    def train(self, task: pb.Task, point: Point) -> Update:
        update, memory = self.draw(task, point, "batches")
        self._folder.remember(task.last_accepted, task.round, memory)
        return update

    def draw(self, task: pb.Task, point: Point, purpose: str) -> tuple[Update, Memory]:
        """Changes nothing but the privacy account. Another `purpose` gives other batches."""
        secret, memory = self._folder.secret, self._folder.recall(task.last_accepted)
        rng, seed = generator(secret, purpose, task.round), self.rounding_seed(task, purpose)
        if self.gate is not None:
            return take_turn(self.plan, self.gate.turn(f"{purpose} {task.round}", rng), task, point, memory, seed)
        return compute(self._objective_in(task.round), task, point, memory, rng, seed)

    def rounding_seed(self, task: pb.Task, purpose: str) -> int:
        return derive_seed(self._folder.secret, purpose, "rounding", task.round)

    def _objective_in(self, round_number: int) -> Objective:
        assert self.objective is not None
        joined = (after := self.plan.test_rows_join_after) is not None and round_number > after
        return self.objective.with_test_rows if joined else self.objective

    def evaluate(self, task: pb.Task, point: Point) -> Reply:
        def fit(objective: Objective) -> Fitted:
            start = self._folder.recall(task.last_accepted).private
            return objective.fit(point.x, start, generator(self._folder.secret, "refit", task.round))

        objective, following = self._objective_in(task.round), self._objective_in(task.round + 1)
        with objective.shared.remembering():
            score = self._evaluation.score(task, objective, following, fit)
        return Reply(pb.Reply(round=task.round, kind=task.kind, score=score))
