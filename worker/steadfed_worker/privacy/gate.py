"""All that a private site sends is made here, from noisy answers that its account has been charged for.

The site's ordinary code still fits and scores its own model, but nothing that it returns is sent. A kind of task that
is not known here is refused.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from steadfed_core import scaling
from steadfed_core.errors import InputError, ProtocolError, RunError
from steadfed_core.methods.values import Point
from steadfed_core.models.linear import LinearMap
from steadfed_core.privacy import summaries
from steadfed_core.settings.base import SettingError
from steadfed_core.vectors import Buffer, to_bytes
from steadfed_runtime import events
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task
from steadfed_runtime.wire.kinds import ROUND_KINDS
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.objective import Objective, Private
from steadfed_worker.learning.resources import SharedResources, Split
from steadfed_worker.learning.update import Update
from steadfed_worker.privacy.account import Answer, BudgetSpentError
from steadfed_worker.privacy.accounting import spent
from steadfed_worker.privacy.chance import Chance
from steadfed_worker.privacy.clipping import clipper_for
from steadfed_worker.privacy.enrolment import account_of, enrol
from steadfed_worker.privacy.mixing import check_rows_stay_apart
from steadfed_worker.privacy.record import Record
from steadfed_worker.privacy.scores import tally_of
from steadfed_worker.privacy.terms import Release
from steadfed_worker.site import Site


class Inside(Protocol):
    """The site behind the gate."""

    def locate(self, task: Task) -> Point | None: ...

    def train(self, task: pb.Task, point: Point) -> Update:
        """Its method must reach the rows only through `Gate.turn`."""

    def evaluate(self, task: pb.Task, point: Point) -> Reply: ...


class Gate:
    """An attacker's is not `metered`: it adds the same noise, to pass for honest, but never runs out."""

    def __init__(
        self, site: Site, resources: SharedResources, rows: Rows | Split, secret: bytes, *, metered: bool
    ) -> None:
        plan = resources.plan
        assert plan.privacy is not None
        try:
            plan.privacy.check(plan.model, plan.method)
        except SettingError as error:
            raise InputError(f"the coordinator's settings cannot be made private: {error}") from None
        check_rows_stay_apart(resources.shared)
        self._site, self._plan, self._clip, self._metered = site, plan, plan.privacy.clip, metered
        self._account, self._clipper = account_of(site), clipper_for(resources.shared, plan.problem)
        self._entry, self.rows = enrol(site, plan, rows, secret)
        self.terms = self._entry.terms
        self._objective: Objective | None = None
        self._settings, self._has_answered, self._ran_out = b"", False, False
        self._record = Record.read(site.state) or Record(
            delta=self.terms.delta, spent=spent(self.terms, {}, exactly=False), rehearsal=site.secret is not None
        )
        self._record.save(site.state, durable=site.durable)

    def adopt(self, objective: Objective) -> None:
        """It holds all of `rows`, scaled."""
        settings = objective.plan.model_dump_json(include={"seed", "data", "model", "metrics", "privacy"})
        self._objective, self._settings = objective, hashlib.sha256(settings.encode()).digest()

    def answer(self, task: Task, inside: Inside) -> Update | Reply:
        head = task.head
        evaluates = head.kind in (pb.EVALUATE, pb.FINAL)
        if not (evaluates or head.kind == pb.SUMMARY or ROUND_KINDS.get(head.kind) in self._plan.method.kinds):
            raise ProtocolError(f"a private site answers no task of kind {head.kind}")
        self._check_nothing_was_lost(head)
        try:
            if head.kind == pb.SUMMARY:
                return self._summary(task)
            if (point := inside.locate(task)) is None:
                return Reply(pb.Reply(round=head.round, kind=head.kind, resend=True))
            return self._score(head, point, inside) if evaluates else inside.train(head, point)
        except BudgetSpentError:
            if not self._ran_out:
                self._ran_out, name = True, self._site.name
                events.warn("spent", f"{name} has spent this study's privacy budget, and answers no more", client=name)
            return Reply(pb.Reply(round=head.round, kind=head.kind, spent=True))

    def _check_nothing_was_lost(self, task: pb.Task) -> None:
        if task.last_accepted and self._metered and not self._has_answered:
            self._has_answered = Release.GRADIENT in self._account.given(self._entry)
            if not self._has_answered:
                raise InputError(
                    f"the coordinator has had updates from {self._site.name}, but {self._account.path} has no record "
                    "of them, so what was spent is unknown. Restore this site's folder, or leave the study."
                )

    def _release(
        self, kind: Release, asked: Iterable[Buffer], sums: Callable[[Chance], Answer], sensitivity: float
    ) -> Answer:
        """The sums with their noise. `asked` is all that they depend on besides the rows, as buffers."""
        deviation, question = self.terms.shares[kind].multiplier * sensitivity, hashlib.sha256()
        for part in asked:
            question.update(hashlib.sha256(part).digest())

        def draw(chance: Chance) -> Answer:
            exact = sums(chance)
            return exact + deviation * chance.normal(exact.size).reshape(exact.shape)

        if not self._metered:
            return draw(Chance(hashlib.sha256(self._entry.secret + question.digest()).digest()))
        return self._account.release(self._entry, kind, question.hexdigest(), draw)

    def _summary(self, task: Task) -> Reply:
        schema, train, given = self._plan.data, self.rows[0], b"".join(task.payload)
        columns, ranges = len(summaries.measured(schema)), None
        if given:
            ranges = scaling.unpack(given) if len(given) == 16 * columns else None
            if ranges is None or not scaling.is_valid(ranges) or not (ranges[0] < ranges[1]).all():
                raise ProtocolError("a summary's ranges are not valid")
        target, sensitivity = self._plan.problem.summarised(train.y), summaries.sensitivity(columns, ranged=bool(given))
        x = schema.without_ids(train.x)
        noisy = self._release(
            Release.SUMMARY, [given], lambda _: summaries.sums(x, target, schema, ranges), sensitivity
        )
        deviation = self.terms.shares[Release.SUMMARY].multiplier * sensitivity
        payload = summaries.as_reply(noisy, deviation, self.terms.rows)
        return Reply(pb.Reply(round=task.head.round, kind=task.head.kind, size=len(payload)), payload)

    def turn(self, label: str, rng: np.random.Generator) -> "NoisyTurn":
        """What a method sees of the rows in one round. The same `label` gives the same noise at the same model."""
        return NoisyTurn(self._gradient, label, rng)

    def _gradient(self, x: Tensor, label: str) -> Tensor:
        objective = self._objective
        assert objective is not None
        train = objective.train

        def clipped_sum(chance: Chance) -> Answer:
            batch = train.take(np.flatnonzero(chance.coins(len(train), self.terms.sample_rate)))
            objective.load(x, Private())
            return self._clipper(batch, self._clip, chance.seed()).cpu().numpy()

        noisy = self._release(Release.GRADIENT, [self._settings, label.encode(), to_bytes(x)], clipped_sum, self._clip)
        return torch.from_numpy(noisy / self.terms.expected_batch).to(x).add_(x, alpha=self._plan.model.l2)

    def _score(self, task: pb.Task, point: Point, inside: Inside) -> Reply:
        scored = self._plan.test_rows_join_after
        is_last = task.kind == pb.FINAL if scored is None else task.round == scored
        score = pb.Score()
        if scored is None or task.round <= scored:
            self._add_metric(score, point.x, Release.LAST_SCORE if is_last else Release.SCORE)
        so_far = spent(self.terms, self._account.given(self._entry), exactly=task.kind == pb.FINAL)
        score.spent.CopyFrom(pb.Spent(**so_far.plain()))
        self._keep(spent=so_far)
        if is_last or task.kind == pb.FINAL:
            self._evaluate_for_itself(task, point, inside)
        return Reply(pb.Reply(round=task.round, kind=task.kind, score=score))

    def _add_metric(self, score: pb.Score, x: Tensor, kind: Release) -> None:
        """Of the common model. With a head or a threshold of the site's own, one row could change every answer."""
        objective = self._objective
        assert objective is not None
        plan, shared, labels = objective.plan, objective.shared, self.rows[1].y
        if (found := tally_of(plan.measured, plan.data)) is None:
            return
        metric, tally = found

        def sums(_: Chance) -> Answer:
            assert shared.common is not None
            objective.load(x, Private())
            features = self._clipper.features(objective.test)
            with np.errstate(all="ignore"):
                return tally.sums(plan.problem.predictions(LinearMap.copy_of(shared.common)(features), labels))

        try:
            value = tally.value(self._release(kind, [self._settings, to_bytes(x)], sums, 1.0))
        except BudgetSpentError:
            return
        value = float(np.clip(value, *metric.bounds))
        if metric.name == plan.headline.name:
            score.metric = value
        else:
            score.others[metric.name] = value

    def _evaluate_for_itself(self, task: pb.Task, point: Point, inside: Inside) -> None:
        """The coordinator must not learn whether it failed, since that may hang on one row."""
        try:
            own = inside.evaluate(task, point).head.score
        except RunError:  # of the disk
            raise
        except Exception as error:
            events.warn("note", f"{self._site.name} could not fit or score its own model: {error}")
            return
        found = dict(own.others) | ({self._plan.headline.name: own.metric} if own.HasField("metric") else {})
        if all(map(math.isfinite, [own.train_loss, *found.values(), *own.constant.values()])):
            scores = {"metrics": found, "constant": dict(own.constant)} if found else {}
            self._keep(train_loss=own.train_loss, **scores)

    def _keep(self, **facts: Any) -> None:
        self._record = self._record.model_copy(update=facts)
        self._record.save(self._site.state, durable=self._site.durable)


@dataclass
class NoisyTurn:
    """An objective as a method sees it. Whatever batch it asks for, each gradient is a new charged answer."""

    noisy_gradient: Callable[[Tensor, str], Tensor]
    label: str
    rng: np.random.Generator
    private: Private = field(default_factory=Private)
    _asked: int = 0

    def batch(self) -> None:
        return None

    def large_batch(self, size: int | None = None) -> None:
        return None

    def gradient(self, x: Tensor, batch: None, *, keep: bool = True) -> Tensor:
        self._asked += 1
        return self.noisy_gradient(x, f"{self.label} {self._asked}")
