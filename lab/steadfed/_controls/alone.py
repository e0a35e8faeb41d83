"""Controls that each client trains by itself, picking what does best on its own validation rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from steadfed._controls.validation import for_validation
from steadfed._experiment.setup import Setup
from steadfed_core.compressors import NoCompression
from steadfed_core.heads import SharedHead
from steadfed_core.methods import Momentum
from steadfed_core.methods.values import Point
from steadfed_core.problems import Problem
from steadfed_core.problems.losses import Squared
from steadfed_core.schedules.base import When
from steadfed_core.settings.federation import Plan
from steadfed_runtime.models import shared_model
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.alone.ridge import RidgePath
from steadfed_worker.data.loading import split
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Objective, Private
from steadfed_worker.learning.scoring import measure
from steadfed_worker.learning.update import Memory, compute

# Yields the scores of an objective's test rows under each of a family's settings, in turn.
Family = Callable[[Objective], Iterator[Tensor]]

_PENALTIES = (1e3, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)  # times the features' mean variance
_RATES = (1.0, 1 / 3, 3.0)
_CHECKS = 10
_PATIENCE = 3


def local_only(setup: Setup, plan: Plan, device: torch.device) -> dict[str, float]:
    """The best of ridge on the inputs, and the whole network at three rates with early stopping."""
    linear = partial(_ridge_path, features=lambda _objective, examples: examples.x.flatten(1))
    networks = [partial(_descent, lr=plan.method.lr * factor, steps=setup.federation.rounds) for factor in _RATES]
    return _each_client(setup, plan, device, [(linear, len(_PENALTIES)), *((each, _PATIENCE) for each in networks)])


def frozen_backbone(setup: Setup, plan: Plan, device: torch.device) -> dict[str, float]:
    """A ridge head on the backbone as it was before training."""
    return _each_client(setup, plan, device, [(partial(_ridge_path, features=Objective.features), len(_PENALTIES))])


def _each_client(
    setup: Setup, plan: Plan, device: torch.device, families: list[tuple[Family, int]]
) -> dict[str, float]:
    """Each family comes with how many settings in a row may fail to improve before it is given up."""
    model = setup.federation.model.model_copy(update={"head": SharedHead()})
    keys = ("lr", "batch_size", "optimizer", "schedule", *(["beta"] if isinstance(plan.method, Momentum) else []))
    alike = {key: getattr(plan.method, key) for key in keys}
    method, metric = Momentum(**alike, update_norm=1.0), setup.federation.headline
    plan = plan.model_copy(update={"model": model, "method": method, "compression": NoCompression()})
    shared, validation = shared_model(model, plan.data, plan.seed, device), for_validation(setup)
    start = shared.x.clone()

    def objective(rows: Rows) -> Objective:
        site = Objective(
            plan, shared, *(Examples.of(part, plan.problem, device) for part in split(rows, plan.data, b""))
        )
        site.load(start, Private())
        return site

    def score(name: str) -> float | None:
        choice, least = (families[0][0], 0), math.inf
        for family, patience in families if len(objective(validation.rows[name]).test) else []:
            tuning, own_least, since = objective(validation.rows[name]), math.inf, 0
            for index, scores in enumerate(family(tuning)):
                error = _error(scores, tuning.test.y)
                own_least, since = (error, 0) if error < own_least else (own_least, since + 1)
                if error < least:
                    choice, least = (family, index), error
                if since == patience:
                    break
        final, labels = objective(setup.rows[name]), split(setup.rows[name], plan.data, b"")[1].y
        problem, y = _by_class(plan).at_site(final.train.y), final.train.y
        if chooses := isinstance(model.threshold, str):  # on its training rows, as a site in the federation does
            final = replace(final, test=final.with_test_rows.train)
        scores = next(islice(choice[0](final), choice[1], None)).nan_to_num(0, 0, 0)
        if chooses:
            problem, scores = problem.decided(scores[: len(y)], y), scores[len(y) :]
        return measure([metric], problem.predictions(scores, labels)).get(metric.name)

    known: dict[int, float | None] = {}
    for name in setup.honest:
        rows = setup.rows[name]
        if id(rows) not in known and not np.all(rows.is_train):
            known[id(rows)] = score(name)
    return {name: found for name in setup.honest if (found := known.get(id(setup.rows[name]))) is not None}


def _by_class(plan: Plan) -> Problem:
    """Every family yields one score for each class, or the scaled target, as the squared loss does."""
    return plan.problem.with_model(loss=Squared())


def _error(scores: Tensor, y: Tensor) -> float:
    """Squared error, which a few rows measure more finely than they do accuracy."""
    return float(Squared().mean(scores.double(), y))


def _ridge_path(objective: Objective, features: Callable[[Objective, Examples], Tensor]) -> Iterator[Tensor]:
    z, z_test = features(objective, objective.train), features(objective, objective.test)
    wanted, variance = _by_class(objective.plan).wanted(objective.train.y, z), float(z.var(dim=0, correction=0).mean())
    path = RidgePath(z.double().nan_to_num(0, 0, 0), wanted.double())
    for penalty in _PENALTIES:
        yield path.fit(penalty * (variance or 1.0) * len(z))(z_test.double())


def _descent(objective: Objective, lr: float, steps: int) -> Iterator[Tensor]:
    method, task = objective.plan.method.model_copy(update={"lr": lr}), pb.Task(kind=pb.MOMENTUM)
    state, memory, rng = method.start(objective.shared.x.clone()), Memory(), np.random.default_rng(objective.plan.seed)
    for _ in range(_CHECKS):
        for _ in range(between := -(-steps // _CHECKS)):
            update, memory = compute(objective, task, Point(state.x), memory, rng)
            state = method.step(state, update.vector, When(state.steps + 1, _CHECKS * between))
        scores = objective.fit(state.x, memory.private, rng).head(objective.features(objective.test))
        yield objective.problem.loss.class_scores(scores)
