"""One site's objective as a function of the shared vector `x`: its gradient and its score."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steadfed_core.models.network import Network
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.model import RidgeHead, SgdHead, SharedHead
from steadfed_core.vectors import norm
from steadfed_worker import heads, losses
from steadfed_worker.examples import Examples, Sample
from steadfed_worker.heads import Head


@dataclass(frozen=True)
class Evaluation:
    metric: float | None
    train_loss: float
    head: Head | None


@dataclass(frozen=True)
class Objective:
    plan: Plan
    network: Network
    train: Examples
    test: Examples

    def sample(self, rng: np.random.Generator, size: int | None = None) -> Sample:
        """A minibatch; or with `size`, a large batch, for the head too."""
        head, batch = self.plan.model.head, size or self.plan.method.batch_size
        if isinstance(head, SharedHead):
            rows = self.train.batch(batch, rng)
            return Sample(rows, rows)
        return Sample(*self.train.disjoint_batches(size or head.batch_size or batch, batch, rng))

    def everything(self) -> Sample:
        return Sample(self.train, self.train)

    def gradient(self, x: Tensor, sample: Sample, start: Head | None) -> tuple[Tensor, Head | None]:
        """Fit the head at `x`, from `start` if it takes steps; then differentiate with the head fixed."""
        model = self.plan.model
        self.network.load(x)
        head = self._fit(sample.head, start)
        total = None
        for piece in sample.gradient.pieces():
            outputs = self.network(piece.x)
            loss = losses.mean_loss(model.loss, outputs if head is None else head(outputs), piece.y)
            part = self.network.gradient(loss * (len(piece) / len(sample.gradient)))
            total = part if total is None else total.add_(part)
        assert total is not None
        return total.add_(x, alpha=model.l2) if model.l2 else total, head

    def _outputs(self, examples: Examples) -> Tensor:
        with torch.no_grad():
            return torch.cat([self.network(piece.x) for piece in examples.pieces()])

    def _fit(self, examples: Examples, start: Head | None) -> Head | None:
        model, network = self.plan.model, self.network
        if isinstance(model.head, SharedHead):
            return None
        features = self._outputs(examples)
        wanted = losses.targets(examples.y, network.outputs, features)
        if isinstance(model.head, RidgeHead):
            return heads.fit_ridge(model.head, features, wanted)
        return heads.fit_sgd(model.head, model.loss, start or self._zero_head(), features, wanted)

    def _zero_head(self) -> Head:
        return Head.zero(self.network.width, self.network.outputs, self.network.device)

    def evaluate(self, x: Tensor, start: Head | None, rng: np.random.Generator) -> Evaluation:
        """With the head refitted on all training rows."""
        model = self.plan.model
        self.network.load(x)
        outputs, head, penalty = self._outputs(self.train), None, model.l2 / 2 * norm(x) ** 2
        wanted = losses.targets(self.train.y, self.network.outputs, outputs)
        if isinstance(model.head, RidgeHead):
            head = heads.fit_ridge(model.head, outputs, wanted)
            penalty += model.head.penalty * float(head.weight.double().square().sum())
        elif isinstance(model.head, SgdHead):
            batch = model.head.batch_size or self.plan.method.batch_size
            head = heads.refit_sgd(model.head, model.loss, start or self._zero_head(), outputs, wanted, batch, rng)
        scores = outputs if head is None else head(outputs)
        train_loss = float(losses.mean_loss(model.loss, scores.double(), self.train.y)) + penalty
        return Evaluation(self._metric(head) if len(self.test) else None, train_loss, head)

    def _metric(self, head: Head | None) -> float:
        outputs, data = self._outputs(self.test), self.plan.data
        scores = outputs if head is None else head(outputs)
        if data.classes is not None:
            return float((losses.predicted_classes(scores) == self.test.y).double().mean())
        unit = 1.0 if data.scaling is None else data.scaling.target_deviation
        return float((scores[:, 0].double() - self.test.y).square().mean()) * unit**2
