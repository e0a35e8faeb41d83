"""Predicting a number."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from steadfed_core import scaling
from steadfed_core.deferred import Tensor, torch
from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.metrics.mse import Mse
from steadfed_core.models.linear import LinearMap
from steadfed_core.problems.base import Problem
from steadfed_core.settings.base import SettingError


@final
@dataclass(frozen=True)
class Regression(Problem):
    @property
    def outputs(self) -> int:
        return 1

    @property
    def default_metric(self) -> Metric:
        return Mse()

    def y_of(self, labels: NDArray[Any]) -> NDArray[Any]:
        return scaling.scaled_target(labels, self.schema)

    def summarised(self, labels: NDArray[Any]) -> NDArray[Any]:
        return labels

    def estimates(self, scores: Tensor) -> Tensor:
        return scaling.in_target_units(scores[:, 0], self.schema)

    def predictions(self, scores: Tensor, labels: NDArray[Any]) -> Predictions:
        return Predictions(labels, self.estimates(scores.cpu()).numpy(), np.empty((len(labels), 0)))

    def constant(self, train: NDArray[Any], test: NDArray[Any]) -> Predictions:
        return Predictions(test, np.full(len(test), train.mean()), np.empty((len(test), 0)))

    def check(self) -> None:
        self.loss.check(None)
        for key in ("class_weights", "threshold", "inoculate"):
            if (given := getattr(self.model, key)) is not None and given is not False:
                raise SettingError(
                    f"model.{key}", f"model.{key} needs classes, but the task is regression.\nRemove it."
                )

    def finished(self, head: LinearMap, features: Tensor, y: Tensor) -> LinearMap:
        return LinearMap(head.weight, head.bias + scaling.unbiasing_offset(head(features)[:, 0], y, self.schema))

    def table(self, scores: Tensor) -> list[list[Any]]:
        return [["prediction"], *([value] for value in self.estimates(scores).tolist())]

    def invented(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.estimates(torch.from_numpy(rng.normal(size=(count, 1)))).numpy()
