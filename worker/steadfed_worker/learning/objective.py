"""One site's objective as a function of the shared vector `x`: its gradient and its score."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from steadfed_core.models.shared import SharedModel
from steadfed_core.scaling import in_target_units, unbiasing_offset
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.model import RidgeHead, SgdHead, SharedHead, ShrinkHead
from steadfed_core.vectors import norm
from steadfed_worker.learning import heads, losses
from steadfed_worker.learning.examples import Examples, Sample
from steadfed_worker.learning.heads import Head
from steadfed_worker.learning.shrinkage import fit_departure


@dataclass(frozen=True)
class Private:
    """What a site's model carries from round to round besides `x`: an `sgd` head, and buffers."""

    head: Head | None = None
    buffers: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """`head` is the whole map from features to scores, whether it is private or not."""

    metric: float | None
    train_loss: float
    head: Head


@dataclass(frozen=True)
class Objective:
    plan: Plan
    shared: SharedModel
    train: Examples
    test: Examples

    def sample(self, rng: np.random.Generator, size: int | None = None) -> Sample:
        """A minibatch; or with `size`, a large batch, for the head too."""
        head, batch = self.plan.model.head, size or self.plan.method.batch_size
        if isinstance(head, SharedHead):
            rows = self.train.batch(batch, rng)
            return Sample(rows, rows, self._noise(rng))
        return Sample(*self.train.disjoint_batches(size or head.batch_size or batch, batch, rng), self._noise(rng))

    def everything(self, rng: np.random.Generator) -> Sample:
        return Sample(self.train, self.train, self._noise(rng))

    def _noise(self, rng: np.random.Generator) -> int:
        return int(rng.integers(2**62)) if self.shared.local else 0

    def _load(self, x: Tensor, private: Private) -> None:
        self.shared.load(x)
        if self.shared.local:
            self.shared.local.load(private.buffers)

    def gradient(self, x: Tensor, sample: Sample, start: Private) -> tuple[Tensor, Private]:
        """Fit the head at `x`, from `start` if it takes steps; then differentiate with the head fixed."""
        model, shared = self.plan.model, self.shared
        self._load(x, start)
        head, total = None, None
        with shared.training(sample.noise, min(len(sample.head), len(sample.gradient))):
            if not isinstance(model.head, SharedHead):
                head = self._fit(self.features(sample.head), sample.head.y, start.head)
            for piece in sample.gradient.pieces():
                loss = self._loss(shared.features(piece.x), piece.y, head)
                part = shared.gradient(loss * (len(piece) / len(sample.gradient)))
                total = part if total is None else total.add_(part)
        assert total is not None
        after = Private(
            head if isinstance(model.head, SgdHead) else None, shared.local.buffers() if shared.local else {}
        )
        return total.add_(x, alpha=model.l2) if model.l2 else total, after

    def _loss(self, features: Tensor, y: Tensor, head: Head | None) -> Tensor:
        """Under `shrink` it is half the common head's, so that this stays fit for a site with no rows."""
        loss, common = self.plan.model.loss, self.shared.common
        if common is None:
            assert head is not None
            return losses.mean_loss(loss, head(features), y)
        scores = common(features)
        if head is None:
            return losses.mean_loss(loss, scores, y)
        return (losses.mean_loss(loss, scores, y) + losses.mean_loss(loss, scores + head(features), y)) / 2

    def features(self, examples: Examples) -> Tensor:
        with torch.no_grad():
            return torch.cat([self.shared.features(piece.x) for piece in examples.pieces()])

    def _fit(self, features: Tensor, y: Tensor, start: Head | None) -> Head:
        """The private head; under `shrink`, its departure from the common one."""
        model, outputs = self.plan.model, self.shared.outputs
        wanted = losses.targets(y, outputs, features)
        if isinstance(model.head, RidgeHead):
            return heads.fit_ridge(model.head, features, wanted)
        if isinstance(model.head, SgdHead):
            return heads.fit_sgd(model.head, model.loss, start or Head.common(self.shared), features, wanted)
        return fit_departure(features, wanted - Head.common(self.shared)(features), max(1, outputs - 1))

    def evaluate(self, x: Tensor, private: Private, rng: np.random.Generator) -> Evaluation:
        """With the head, and BatchNorm's statistics, fitted on all training rows. The network keeps them."""
        model, y = self.plan.model, self.train.y
        self._load(x, private)
        if self.shared.local:
            self.shared.local.calibrate(piece.x for piece in self.train.pieces())
        features, head, penalty = self.features(self.train), Head.common(self.shared), model.l2 / 2 * norm(x) ** 2
        if isinstance(model.head, RidgeHead):
            head = self._fit(features, y, None)
            penalty += model.head.penalty * float(head.weight.double().square().sum())
        elif isinstance(model.head, SgdHead):
            wanted, batch = losses.targets(y, self.shared.outputs, features), model.head.batch_size
            batch = batch or self.plan.method.batch_size
            head = heads.refit_sgd(model.head, model.loss, private.head or head, features, wanted, batch, rng)
        elif isinstance(model.head, ShrinkHead):
            departure = self._fit(features, y, None)
            head = Head(head.weight + departure.weight, head.bias + departure.bias)
        train_loss = float(losses.mean_loss(model.loss, head(features).double(), y)) + penalty
        if self.plan.data.target_power != 1:
            head = Head(head.weight, head.bias + unbiasing_offset(head(features)[:, 0], y, self.plan.data))
        metric = self.metric(head(self.features(self.test)), self.test.y) if len(self.test) else None
        return Evaluation(metric, train_loss, head)

    def metric(self, scores: Tensor, y: Tensor) -> float:
        data = self.plan.data
        if data.classes is not None:
            return float((losses.predicted_classes(scores) == y).double().mean())
        return float((in_target_units(scores[:, 0], data) - in_target_units(y, data)).square().mean())
