"""Predicting one of several classes."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor
from steadfed_core.metrics.accuracy import Accuracy
from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.problems.base import Problem


@final
@dataclass(frozen=True)
class Classification(Problem):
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
        """The class with the largest score; a tie goes to the smallest index."""
        return (scores[:, 0] > 0).long() if scores.shape[1] == 1 else scores.argmax(dim=1)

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
