"""One site's objective as a function of the shared vector `x`: its gradient, and its finished model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfed_core.chains import Tensors
from steadfed_core.heads import RidgeHead
from steadfed_core.heads.base import Features
from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.native.learning import RidgeGradient
from steadfed_core.problems import Problem
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import norm
from steadfed_worker.learning import lockstep
from steadfed_worker.learning.examples import Examples, Sample, collected
from steadfed_worker.learning.inoculation import Inoculation
from steadfed_worker.learning.perceptron import Perceptron


@dataclass(frozen=True)
class Private:
    """What a site's model carries from round to round besides `x`: a head that takes steps, and buffers."""

    head: LinearMap | None = None
    buffers: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    """`head` is the whole map from features to scores, whether it is private or not.

    `plan` has the class weights and the threshold that this site came to.
    """

    plan: Plan
    head: LinearMap
    train_loss: float


@dataclass(frozen=True)
class Objective:
    plan: Plan
    shared: SharedModel
    train: Examples
    test: Examples

    @cached_property
    def problem(self) -> Problem:
        return self.plan.problem.at_site(self.train.y)

    @cached_property
    def with_test_rows(self) -> "Objective":
        """For the final fit: every row trains, and none is left to score."""
        rows = self.train + self.test
        return Objective(self.plan, self.shared, rows, Examples(rows.x[:0], rows.y[:0]))

    def sample(self, rng: np.random.Generator, size: int | None = None) -> Sample:
        """A minibatch; or with `size`, a large batch, for the head too."""
        batch = size or self.plan.method.batch_size
        if not (for_head := self.plan.model.head.fit_size(batch)):
            rows = self.train.batch(batch, rng)
            return Sample(rows, rows, self._noise(rng))
        return Sample(*self.train.disjoint_batches(size or for_head, batch, rng), self._noise(rng))

    def everything(self, rng: np.random.Generator) -> Sample:
        return Sample(self.train, self.train, self._noise(rng))

    def _noise(self, rng: np.random.Generator) -> int:
        return int(rng.integers(2**62)) if self.shared.local else 0

    @cached_property
    def means(self) -> Tensor:
        return self.train.x.flatten(1).mean(dim=0, dtype=torch.float32)

    def load(self, x: Tensor, private: Private) -> None:
        """Make the shared model this site's, at `x`."""
        self.shared.load(x)
        for means in self.shared.site_means.values():
            means.copy_(self.means)
        if self.shared.local:
            self.shared.local.load(private.buffers)

    def rows(self, features: Tensor, y: Tensor) -> Features:
        return Features(features, y, self.problem, self.shared.common)

    def gradient(self, x: Tensor, sample: Sample, start: Private) -> tuple[Tensor, Private]:
        """Fit the head at `x`, from `start` if it takes steps; then differentiate with the head fixed."""
        self.load(x, start)
        if self._perceptron is not None and sample.is_one_piece:
            total, own = self._written_out(self._perceptron, sample, start)
        else:
            total, own = self._by_autograd(sample, start)
        return self.completed(total, x, own)

    def fit_head(self, features: Tensor, y: Tensor, start: Private) -> LinearMap:
        return self.plan.model.head.fit(self.rows(features, y), start.head)

    def completed(self, total: Tensor, x: Tensor, own: LinearMap | None) -> tuple[Tensor, Private]:
        """The loss's gradient with the penalty's added, and what the site carries on."""
        model, shared = self.plan.model, self.shared
        after = Private(own if model.head.is_carried else None, shared.local.buffers() if shared.local else {})
        return total.add_(x, alpha=model.l2) if model.l2 else total, after

    @cached_property
    def _perceptron(self) -> Perceptron | None:
        return Perceptron.of(self.plan.model, self.shared) if self.plan.model.loss.is_quadratic else None

    @cached_property
    def compiled(self) -> RidgeGradient | None:
        """The same in C, for a ridge head. It rounds differently, so only `batch_clients` uses it."""
        head = self.plan.model.head
        if self._perceptron is None or not (isinstance(head, RidgeHead) and head.penalty > 0 and self.shared.x.is_cpu):
            return None
        return RidgeGradient(self._perceptron.widths, self.problem.outputs, head.penalty, centred=head.bias)

    def _written_out(self, network: Perceptron, sample: Sample, start: Private) -> tuple[Tensor, LinearMap | None]:
        values = network.forward(sample.gradient.x)
        for_head = values if sample.head is sample.gradient else network.forward(sample.head.x)
        own = self.fit_head(for_head[-1], sample.head.y, start)
        scores = own(values[-1])
        slope = self.problem.loss.slope(scores, self.problem.wanted(sample.gradient.y, scores))
        return network.backward(values, slope.mul_(1 / len(sample.gradient)) @ own.weight.T), own

    def _by_autograd(self, sample: Sample, start: Private) -> tuple[Tensor, LinearMap | None]:
        model, shared = self.plan.model, self.shared
        own, total, fits = None, None, model.head.fit_size(len(sample.head)) > 0
        pieces = list(sample.gradient.pieces())
        # One pass gives the features of both, if they are the same rows and no dropout tells the passes apart.
        at_once = sample.head is sample.gradient and len(pieces) == 1 and shared.custom is None
        with shared.training(sample.noise, min(len(sample.head), len(sample.gradient))):
            if fits and not at_once:
                own = self.fit_head(self.features(sample.head), sample.head.y, start)
            for piece in pieces:
                features = shared.features(piece.x)
                if fits and at_once:
                    own = self.fit_head(features.detach(), piece.y, start)
                loss = model.head.loss(self.rows(features, piece.y), own)
                part = shared.gradient(loss * (len(piece) / len(sample.gradient)) if len(pieces) > 1 else loss)
                total = part if total is None else total.add_(part)
        assert total is not None
        return total, own

    def features(self, examples: Examples) -> Tensor:
        with torch.no_grad():
            return collected((self.shared.features(piece.x) for piece in examples.pieces()), len(examples))

    def fit(self, x: Tensor, private: Private, rng: np.random.Generator) -> Fitted:
        """The head, and BatchNorm's statistics, from all training rows. The shared model keeps `x` and the latter."""
        model, y = self.plan.model, self.train.y
        self.load(x, private)
        if self.shared.local:
            self.shared.local.calibrate(piece.x for piece in self.train.pieces())
        features = self.features(self.train)
        head = model.head.final(self.rows(features, y), private.head, self.plan.method.batch_size, rng)
        penalty = model.l2 / 2 * norm(x) ** 2 + model.head.penalty_of(head)
        train_loss = float(model.loss.mean(head(features).double(), y)) + penalty
        if model.inoculate:
            rows = Inoculation(self.shared.features, self.problem, self.train).rows(head, features, rng)
            head = model.head.final(self.rows(*rows), private.head, self.plan.method.batch_size, rng)
        head = self.problem.finished(head, features, y)
        decided = self.problem.decided(head(features), y).model
        return Fitted(self.plan.model_copy(update={"model": decided}), head, train_loss)


class Asked(NamedTuple):
    """A gradient that a method wants."""

    site: Objective
    x: Tensor
    sample: Sample
    start: Private

    def answer(self) -> tuple[Tensor, Private]:
        return self.site.gradient(self.x, self.sample, self.start)


@dataclass
class RoundObjective:
    """An objective as a method sees it in one round: it draws the batches, and threads the private state."""

    site: Objective
    private: Private
    rng: np.random.Generator

    def batch(self) -> Sample:
        return self.site.sample(self.rng)

    def large_batch(self, size: int | None = None) -> Sample:
        if size is None or size >= len(self.site.train):
            return self.site.everything(self.rng)
        return self.site.sample(self.rng, size)

    def gradient(self, x: Tensor, batch: Sample, *, keep: bool = True) -> Tensor:
        gradient, after = lockstep.ask(Asked(self.site, x, batch, self.private), Asked.answer)
        self.private = after if keep else self.private
        return gradient
