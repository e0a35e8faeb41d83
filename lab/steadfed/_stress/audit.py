"""An empirical lower bound on ε: how well a hostile coordinator can tell whether a site holds one canary row.

Each trial starts a real client with a new secret, and asks it for gradients until it refuses. Half of the trials hold
the canary. The coordinator picks a model that fits every other row exactly and the canary as badly as it can, and adds
up the replies along the canary's gradient. The bound follows from its errors (Jagielski, Ullman and Oprea, 2020).
"""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import beta
from torch import Tensor

from steadfed._experiment.forecast import training_rows
from steadfed._experiment.setup import Setup
from steadfed_core.compressors import NoCompression
from steadfed_core.randomness import derive
from steadfed_core.scaling import INPUT_LIMIT
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.schema import Scaling
from steadfed_core.vectors import norm, to_bytes
from steadfed_runtime import events
from steadfed_runtime.models import shared_model
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Update
from steadfed_worker.privacy.accounting import COUNT_SHARE
from steadfed_worker.site import Site

CONFIDENCE = 0.95
_TUNING = 5  # one trial in so many picks the threshold, and is not counted
_SURE_SCORE = 30.0
_COUNT_NOISES = 20  # the audited site has rows for so many times the noise in its count

Sums = NDArray[np.float64]


@dataclass(frozen=True)
class Audit:
    """`reach` is the largest bound that so many trials could give. `answers` is the most that one trial got."""

    epsilon: float
    delta: float
    lower_bound: float
    reach: float
    confidence: float
    trials: int
    answers: int
    canary_norm: float  # its gradient's, in multiples of `privacy.clip`

    @property
    def is_broken(self) -> bool:
        return self.lower_bound > self.epsilon


def trials_for(epsilon: float) -> int:
    """Enough to show more than `epsilon`, if that can be had."""
    return min(2000, max(100, 10 * math.ceil(1.5 * math.exp(epsilon))))


def audit(setup: Setup, trials: int, device: torch.device, on_trial: Callable[[], object] = lambda: None) -> Audit:
    plan, size = _small_plan(setup)
    assert plan.privacy is not None
    resources = SharedResources(plan, device, setup.code)
    x, rows, gradient = _worst_case(setup, resources, size)
    sums, answers, direction = np.empty((2, trials // 2)), 0, gradient / max(norm(gradient), 1e-30)
    worlds = [(rows.take(np.arange(size + held)), rows.take(np.arange(0))) for held in (0, 1)]
    for held, trial in np.ndindex(sums.shape):
        secret = derive(setup.coordinator_secret, "audit", held, trial)
        with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch, events.muted():
            site = Site("audited", None, Path(scratch), secret, durable=False, resumable=False)
            client = Client(site, resources, worlds[held])
            sums[held, trial], given = _interrogate(client, x, direction)
        answers = max(answers, given)
        on_trial()
    budget, counted = plan.privacy, sums.shape[1] - sums.shape[1] // _TUNING
    reach = _bound(counted, 0, counted, budget.delta)
    found = lower_bound(sums[0], sums[1], budget.delta)
    return Audit(
        budget.epsilon, budget.delta, found, reach, CONFIDENCE, sums.size, answers, norm(gradient) / budget.clip
    )


def _small_plan(setup: Setup) -> tuple[Plan, int]:
    """For a site with the median site's sample rate, but fewer rows; and how many. Its inputs need no scaling."""
    federation = setup.federation
    shared = shared_model(federation.model, federation.data, federation.seed, torch.device("cpu"))
    plan = federation.plan("audit", shared.fingerprint)
    assert plan.privacy is not None
    usual = float(np.median(list(training_rows(setup).values())))
    size = math.ceil(min(usual, _COUNT_NOISES / (COUNT_SHARE * plan.privacy.epsilon)))
    width = plan.data.input_shape[0]
    changes = {
        "data": plan.data.model_copy(update={"scaling": Scaling(mean=[0] * width, deviation=[1] * width)}),
        "model": plan.model.model_copy(update={"l2": 0.0, "safety_net": False}),
        "method": plan.method.model_copy(update={"batch_size": max(1, round(plan.method.batch_size * size / usual))}),
        "compression": NoCompression(),  # which could only hide the canary
        "wire_type": "float32",
    }
    return plan.model_copy(update=changes), size


def _worst_case(setup: Setup, resources: SharedResources, size: int) -> tuple[Tensor, Rows, Tensor]:
    """A model; `size` blank rows that it fits, and then the canary; and the canary's gradient."""
    plan, shared, rng = resources.plan, resources.shared, np.random.default_rng(0)
    problem, head, real = plan.problem, shared.common, setup.rows[setup.honest[0]].x[:1]
    assert head is not None
    if shared.custom is not None and shared.custom.ids:  # other values might not be ids
        inputs = np.concatenate([np.ones_like(real), real])
    else:
        inputs = np.concatenate([np.zeros(real.shape), INPUT_LIMIT * rng.choice([-1, 1], real.shape)]).astype("f4")
    labels = [-1e3, 1e3] if plan.data.classes is None else range(min(10, len(plan.data.classes)))
    pairs = [Rows(inputs, np.array([0 * label, label])) for label in labels]
    examples = [Examples.of(pair, problem, shared.device) for pair in pairs]
    with torch.no_grad():
        head.weight.copy_(torch.from_numpy(rng.normal(size=head.weight.shape)))
        if head.bias is not None:
            wanted = problem.wanted(examples[0].y[:1], head.weight)
            wanted = wanted if problem.loss.is_quadratic else _SURE_SCORE * (2 * wanted - 1)
            head.bias.add_((wanted - head(shared.features(examples[0].x[:1])))[0])
    gradients = [
        shared.gradient(problem.training_loss(head(shared.features(each.x[1:])), each.y[1:])) for each in examples
    ]
    worst = int(np.argmax([norm(each) for each in gradients]))
    return shared.x.clone(), pairs[worst].take(np.array([0] * size + [1])), gradients[worst]


def _interrogate(client: Client, x: Tensor, direction: Tensor) -> tuple[float, int]:
    """The replies' sum along `direction`, in rows; and how many came. It asks for twice what the plan allows."""
    assert client.plan.privacy is not None
    assert client.gate is not None
    total, answers, payload = 0.0, 0, [to_bytes(x)]
    while answers < 2 * client.plan.privacy.steps:
        head = pb.Task(round=answers + 1, kind=pb.MOMENTUM, model=pb.Model(vectors=1), size=len(payload[0]))
        if not isinstance(update := client.work(Task(head, payload)), Update):
            break
        total, answers = total + float(update.vector @ direction), answers + 1
    return total * client.gate.terms.rows, answers


def lower_bound(without: Sums, held: Sums, delta: float) -> float:
    """From as many trials without the canary as with it. The first few pick the sum that is taken to show it."""
    cut = len(held) // _TUNING
    seen = np.unique(np.concatenate([without[:cut], held[:cut]]))

    def bound(threshold: float, part: slice) -> float:
        hits, alarms = (int((sums[part] > threshold).sum()) for sums in (held, without))
        return _bound(hits, alarms, len(held[part]), delta)

    def merit(threshold: float) -> tuple[float, int]:
        return bound(threshold, slice(cut)), int((held[:cut] > threshold).sum() - (without[:cut] > threshold).sum())

    return bound(max((seen[1:] + seen[:-1]) / 2, key=merit, default=0.0), slice(cut, None))


def _bound(hits: int, alarms: int, count: int, delta: float) -> float:
    """By Clopper and Pearson's limits on the two rates of error, which hold together with `CONFIDENCE`."""

    def most(errors: int) -> float:
        return 1.0 if errors == count else float(beta.ppf((1 + CONFIDENCE) / 2, errors + 1, count - errors))

    low, high = sorted([most(count - hits), most(alarms)])
    return math.log(max(1.0, (1 - high - delta) / low))
