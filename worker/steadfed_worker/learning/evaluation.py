"""A site's scores for an evaluation, and what it keeps of one: its model, its diagnostics and its verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from steadfed_core.errors import InputError
from steadfed_core.metrics.base import ABSURD_SCORE
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.alone.net import Net, estimates_of, held_out
from steadfed_worker.alone.training import exact_estimates
from steadfed_worker.data import large
from steadfed_worker.data.rows import Rows
from steadfed_worker.diagnostics.compute import diagnose
from steadfed_worker.diagnostics.judging import judge
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Fitted, Objective
from steadfed_worker.learning.resources import SharedResources, Split
from steadfed_worker.learning.scoring import measure
from steadfed_worker.learning.site_folder import SiteFolder

Fit = Callable[[Objective], Fitted]

_MOST_TESTED = 0.5


@dataclass(frozen=True)
class _Outcome:
    """`kept` is the `federated` model, or under the safety net its blend with the one that `net` trained alone."""

    federated: SiteModel
    kept: SiteModel
    net: Net
    train_loss: float
    validation_loss: float | None = None


class Evaluation:
    """`rows` are those left for the federation to train and test on. The safety net and `patience` hold some out."""

    def __init__(self, folder: SiteFolder, resources: SharedResources, rows: Split, *, insists: bool) -> None:
        self._folder, self._resources, self._plan = folder, resources, resources.plan
        self.rows, self._held_out = rows, None
        if insists and self._plan.data.test_fraction > _MOST_TESTED:
            raise InputError(
                f"the coordinator's test_fraction, {self._plan.data.test_fraction:g}, would starve training alone. "
                f"Ask for at most {_MOST_TESTED}, or leave out --safety-net."
            )
        self._has_net = (insists or self._plan.model.safety_net) and len(rows[0]) > 0  # privacy may leave no row
        if self._has_net or self._plan.validates:
            train, judges = rows[0], held_out(rows[0], self._plan)
            judges[:1] &= not judges.all()
            self.rows, self._held_out = (train.take(~judges), rows[1]), train.take(judges)
        if self._has_net and folder.is_kept and not folder.has_verdict:  # it has a model, whatever becomes of the run
            folder.save_alone(self._net.alone)
            self._save_verdict(self._net.alone, None, None)

    def _net_on(self, *parts: Rows) -> Net:
        """The held-out rows come last."""
        parts += () if self._held_out is None else (self._held_out,)
        rows = Rows(*map(large.joined, zip(*((part.x, part.y) for part in parts), strict=True)))
        return Net(rows if parts[1:] else parts[0], self._plan, self._resources.shared, self._resources.untrained)

    @cached_property
    def _net(self) -> Net:
        return self._net_on(self.rows[0])

    @cached_property
    def _net_with_test_rows(self) -> Net:
        return self._net_on(*self.rows)

    @cached_property
    def _constant(self) -> dict[str, float]:
        return measure(self._plan.measured, self._plan.problem.constant(self._net.rows.y, self.rows[1].y))

    def score(self, task: pb.Task, objective: Objective, following: Objective, fit: Fit) -> pb.Score:
        """`following` is the next round's objective: in a run of one round, test rows join only then."""
        outcome, after = self._outcome(objective, fit), self._plan.test_rows_join_after
        score = pb.Score(train_loss=outcome.train_loss, validation_loss=outcome.validation_loss)
        if len(objective.test):
            test, metrics = self.rows[1], self._plan.measured
            tested = outcome.kept.problem.predictions(outcome.kept.scores(test.x, objective.test.x), test.y)
            headline = (found := measure(metrics, tested)).pop(metrics[0].name, None)
            score.MergeFrom(pb.Score(metric=headline, others=found, constant=self._constant))
        is_last_test = task.round == after or (task.kind == pb.FINAL and (after is None or task.round < after))
        if is_last_test and self._folder.is_kept:
            self._save_verdict(outcome.kept, outcome.federated, task.round)
        if task.kind == pb.FINAL and math.isfinite(outcome.train_loss):
            final = outcome if following is objective else self._outcome(following, fit)
            self._folder.save_model(final.kept)
            if self._folder.is_kept:
                self._folder.save_alone(final.net.alone)
        return score

    def _outcome(self, objective: Objective, fit: Fit) -> _Outcome:
        def model(fitted: Fitted) -> SiteModel:
            return SiteModel(fitted.plan, objective.shared, fitted.head)

        net = self._net if len(objective.test) == len(self.rows[1]) else self._net_with_test_rows
        federated = model(fitted := fit(objective))
        if self._held_out is None:
            return _Outcome(federated, federated, net, fitted.train_loss)
        unseen = estimates_of(federated, self._held_out)
        validation_loss = self._validation_loss(unseen, self._held_out)
        weight = net.weigh(unseen, slice(len(net.rows) - len(self._held_out), None)) if self._has_net else 1.0
        train = objective.train + Examples.of(self._held_out, objective.problem, objective.shared.device)
        federated = model(fitted := fit(replace(objective, train=train)))
        if not self._has_net:
            return _Outcome(federated, federated, net, fitted.train_loss, validation_loss)
        # The coordinator would reject the kept model's scores along with a loss that is not finite.
        is_sane = fitted.train_loss < ABSURD_SCORE
        kept = net.blended(federated, min(weight, net.ceiling(federated)) if is_sane else 0.0)
        return _Outcome(federated, kept, net, fitted.train_loss if is_sane else ABSURD_SCORE, validation_loss)

    def _validation_loss(self, estimates: torch.Tensor, rows: Rows) -> float | None:
        if not self._plan.validates or len(rows) < self._folder.min_rows:
            return None
        exact = exact_estimates(rows.y, self._plan.data)
        loss = float((estimates.cpu().reshape(exact.shape) - exact).square().sum(dim=1).mean())
        return loss if loss < ABSURD_SCORE else ABSURD_SCORE

    def _save_verdict(self, kept: SiteModel, federated: SiteModel | None, round_number: int | None) -> None:
        labels, test = self._net.rows.y, self.rows[1]
        verdict = judge(self._plan.measured, test, labels, kept, federated, self._net.alone)
        facts = {"round": round_number, "held_out_rows": len(self._held_out or ())}
        self._folder.save_verdict(verdict.model_copy(update=facts), diagnose(kept, labels, test), self._plan)
