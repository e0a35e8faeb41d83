"""Predicting one of several classes."""

from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor, torch
from steadfed_core.metrics.accuracy import Accuracy
from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.problems.base import Problem
from steadfed_core.problems.decisions import best_threshold
from steadfed_core.settings.base import SettingError, suggest


@final
@dataclass(frozen=True)
class Classification(Problem):
    """Class weights and the threshold change the answers, and never the probabilities."""

    @property
    def classes(self) -> list[str]:
        return list(self.schema.classes or ())

    @property
    def outputs(self) -> int:
        return self.loss.outputs(len(self.classes))

    @property
    def default_metric(self) -> Metric:
        return Accuracy()

    def y_of(self, labels: NDArray[Any]) -> NDArray[Any]:
        return labels

    def summarised(self, labels: NDArray[Any]) -> None:
        return None

    def estimates(self, scores: Tensor) -> Tensor:
        return self.loss.class_scores(scores)

    def answers(self, scores: Tensor) -> Tensor:
        """By the threshold, or else the class with the largest weighted score. A tie goes to the smallest index."""
        if isinstance(threshold := self.model.threshold, float):
            return (self.estimates(scores)[:, 1] > threshold).long()
        weights = self._weights(scores)
        return (self.loss.logits(scores) if weights is None else self.estimates(scores) * weights).argmax(dim=1)

    def _weights(self, like: Tensor) -> Tensor | None:
        weights = self.model.class_weights
        return like.new_tensor([weights.get(name, 1) for name in self.classes]) if isinstance(weights, dict) else None

    def training_loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Weighting a class multiplies its best odds by its weight. Here the loss does that, so the scores need not."""
        if (weights := self._weights(scores)) is None:
            return self.loss.mean(scores, y)
        by_row = torch.nn.functional.cross_entropy(self.loss.logits(scores) + weights.log(), y, reduction="none")
        return (weights[y] * by_row).mean()

    def at_site(self, y: Tensor) -> Self:
        """The weights are scaled to a mean of 1 over its rows. `balanced` takes an absent class to have one row."""
        if (given := self.model.class_weights) is None:
            return self
        counts = np.bincount(y.cpu().numpy(), minlength=len(self.classes))
        weights = 1 / counts.clip(min=1) if given == "balanced" else np.array([given.get(n, 1.0) for n in self.classes])
        scaled = (weights * len(y) / (weights @ counts)).clip(1e-9, 1e9)
        return self.with_model(class_weights=dict(zip(self.classes, scaled.tolist(), strict=True)))

    def decided(self, scores: Tensor, y: Tensor) -> Self:
        if not isinstance(goal := self.model.threshold, str):
            return self
        chances = self.estimates(scores.cpu().double())[:, 1].numpy()
        return self.with_model(threshold=best_threshold(goal, chances, y.cpu().numpy()))

    def check(self) -> None:
        self.loss.check(count := len(self.classes))
        if self.model.inoculate and len(self.schema.input_shape) != 3:
            raise SettingError(
                "model.inoculate",
                "model.inoculate is for images, where a few changed values leave the answer as it was.\n"
                "Remove it; model.safety_net also weakens a backdoor.",
            )
        if self.model.inoculate and self.model.head.has_common:
            raise SettingError(
                "model.inoculate",
                f"model.inoculate needs a head that is wholly a site's own, and a {self.model.head.kind} head is not.\n"
                "Set model.head to ridge or sgd.",
            )
        if self.model.threshold is not None and count != 2:
            raise SettingError(
                "model.threshold",
                f"model.threshold is for two classes, but the data has {count}.\n"
                "Remove it, or use model.class_weights.",
            )
        if (weights := self.model.class_weights) is not None and self.loss.is_quadratic:
            raise SettingError(
                "model.class_weights",
                "model.class_weights needs probabilities, which the squared loss does not give.\n"
                "Set model.loss to cross_entropy.",
            )
        if isinstance(weights, dict) and (unknown := [name for name in weights if name not in self.classes]):
            raise SettingError(
                "model.class_weights",
                f"model.class_weights names {unknown[0]}, which is no class.\n{suggest(unknown[0], self.classes)}",
            )

    def predictions(self, scores: Tensor, labels: NDArray[Any]) -> Predictions:
        scores = scores.cpu().double()
        return Predictions(labels, self.answers(scores).numpy(), self.estimates(scores).numpy())

    def constant(self, train: NDArray[Any], test: NDArray[Any]) -> Predictions:
        shares = np.bincount(train, minlength=len(self.classes)) / len(train)
        return Predictions(test, np.full(len(test), shares.argmax()), np.broadcast_to(shares, (len(test), len(shares))))

    def table(self, scores: Tensor) -> list[list[Any]]:
        classes, rows = self.classes, zip(self.answers(scores).tolist(), self.estimates(scores).tolist(), strict=True)
        lines = [[classes[answer], *(f"{score:.6f}" for score in row)] for answer, row in rows]
        return [["prediction", *(f"score_{name}" for name in classes)], *lines]

    def invented(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return rng.integers(len(self.classes), size=count)
