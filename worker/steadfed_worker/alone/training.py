"""Training alone: ridge regression on the best of a few views of a site's rows, chosen by leaving one row out.

It takes the question from the plan: the columns, the target and the kind of answer. It takes no scale, seed, rate,
length or penalty from there, so a coordinator cannot spoil it, and it has none to tune.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steadfed_core import scaling
from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.problems import Problem
from steadfed_core.settings.schema import Scaling, Schema
from steadfed_worker.alone.model import Alone, apply
from steadfed_worker.alone.ridge import RidgePath
from steadfed_worker.alone.views import Inputs, Untrained, View
from steadfed_worker.data import large
from steadfed_worker.data.rows import Rows

_PENALTIES = (1e3, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3)  # times a row's mean squared length
_SHARPNESS = np.geomspace(0.25, 64, 17).tolist()
_OFFSET_STEPS = 12
_STANDARD_ERRORS = 1.5  # by which a view must beat the simpler one before it

# These bound the time and the memory without reading a clock. Beyond them it trains on a sample of the rows.
_MOST_VALUES = 2**24
_LARGEST_MATRIX = 2048
_MOST_CALIBRATED = 2**14  # rows times classes
_WAVES = range(256, 1025)
_WAVE_VALUES = 2**20
_MOST_INPUTS_FOR_WAVES = 4096


@dataclass(frozen=True)
class Trained:
    """`unseen` has each training row's estimates, from a fit that lacked that row."""

    model: Alone
    unseen: Tensor


def train_alone(rows: Rows, problem: Problem, device: torch.device, untrained: SharedModel | None = None) -> Trained:
    """`untrained` is a backbone that the site supplied itself, which may be pretrained."""
    schema = problem.schema
    views = list(_views(rows, schema, device, untrained))
    widest = max(view.width for view in views)
    most = _MOST_VALUES // widest if widest <= _LARGEST_MATRIX else min(_LARGEST_MATRIX, 4 * _MOST_VALUES // widest)
    used = _sample(len(rows), most)
    x, exact = large.take(rows.x, used), exact_estimates(rows.y[used], schema).to(device)
    labels: np.ndarray
    labels = np.bincount(rows.y, minlength=len(schema.classes)) if schema.classes else rows.y.mean(keepdims=True)
    softmax = schema.classes is not None and not problem.loss.is_quadratic

    def candidate(view: View) -> Trained:
        head, unseen = _ridge(apply(view, x, device), exact)
        if softmax:
            sharpness, offsets = _calibrate(unseen, exact)
            head = LinearMap(sharpness * head.weight, sharpness * head.bias + offsets)
            unseen = (sharpness * unseen + offsets).softmax(dim=1)
        return Trained(Alone(view, head, [*labels.tolist()], softmax=softmax), unseen)

    best, *others = map(candidate, views)
    for other in others:
        gain = (best.unseen - exact).square().sum(dim=1) - (other.unseen - exact).square().sum(dim=1)
        if gain.mean() > _STANDARD_ERRORS * gain.std(correction=0) / len(gain) ** 0.5:
            best = other
    if len(used) == len(rows):
        return best
    return Trained(best.model, best.model.estimates(rows.x).index_copy(0, torch.tensor(used).to(device), best.unseen))


def exact_estimates(labels: np.ndarray, schema: Schema) -> Tensor:
    """Those of a model that is always right."""
    y = torch.tensor(labels)
    return (y[:, None] if schema.classes is None else y[:, None] == torch.arange(len(schema.classes))).double()


def _sample(count: int, most: int) -> np.ndarray:
    """At random, since a file's order may have a period."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def _views(rows: Rows, schema: Schema, device: torch.device, untrained: SharedModel | None) -> Iterator[View]:
    """The simplest first."""
    found = scaling.as_scaling(scaling.combine(scaling.summarise(rows.x, None)[None], 0))
    own = schema.with_scaling(None).with_scaling(found).scaling
    assert own is not None
    if not schema.texts:
        yield from _plain_views(rows, schema, own, device)
    if untrained is not None:
        yield Untrained(schema, own if schema.standardize and not schema.raw_inputs else None, untrained).to(device)


def _plain_views(rows: Rows, schema: Schema, own: Scaling, device: torch.device) -> Iterator[Inputs]:
    plain = Inputs(schema, own, 0).to(device)
    sample = apply(plain, large.take(rows.x, _sample(len(rows), max(2, _WAVE_VALUES // plain.width))), device)
    waves = min(max(_WAVE_VALUES // len(rows), _WAVES[0]), _WAVES[-1])
    for view in [plain, *([Inputs(schema, own, waves).to(device)] if plain.width <= _MOST_INPUTS_FOR_WAVES else [])]:
        view.settle(sample)
        yield view


def _ridge(features: Tensor, exact: Tensor) -> tuple[LinearMap, Tensor]:
    """At the penalty with the least error on rows left out, and those rows' scores; both in float64."""
    mean = exact.mean(dim=0)
    unit = float((exact - mean).abs().max()) or 1.0
    wanted = ((exact - mean) / unit).float()
    path, length = RidgePath(features, wanted), float(features.var(dim=0, correction=0).sum()) or 1.0
    penalty = length * min(_PENALTIES, key=lambda each: float((path.left_out(each * length) - wanted).square().sum()))
    head, unseen = path.fit(penalty), path.left_out(penalty)
    return LinearMap(head.weight.double() * unit, head.bias.double() * unit + mean), unseen.double() * unit + mean


def _calibrate(scores: Tensor, exact: Tensor) -> tuple[float, Tensor]:
    """The factor, and the offset for each class, under which the scores' softmax fits best.

    As in Platt's scaling (1999), the targets are softened, here by one row that is spread over all classes.
    """
    rows = _sample(len(scores), max(64, _MOST_CALIBRATED // scores.shape[1]))
    scores, targets = scores[rows], (exact[rows] * len(rows) + 1 / exact.shape[1]) / (len(rows) + 1)
    shares, sharpness = targets.mean(dim=0), scores.new_tensor(_SHARPNESS)[:, None, None]
    offsets = shares.log() - sharpness * shares
    for _ in range(_OFFSET_STEPS):
        offsets = offsets + (shares / (sharpness * scores + offsets).softmax(dim=2).mean(dim=1, keepdim=True)).log()
    best = int(
        (targets * (sharpness * scores + offsets).log_softmax(dim=2)).sum(dim=(1, 2)).nan_to_num(-np.inf).argmax()
    )
    return _SHARPNESS[best], offsets[best, 0]
