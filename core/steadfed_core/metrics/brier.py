"""The Brier score."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.metrics.base import Metric, Predictions


@final
class Brier(Metric):
    """The mean squared error of the probabilities: of the second class's, or with more than two, summed over all."""

    kind: Literal["brier"] = "brier"
    higher_is_better: bool = False
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 2)

    def measure(self, predictions: Predictions) -> float:
        errors = predictions.probabilities
        errors[np.arange(len(errors)), predictions.truth] -= 1
        return float((errors[:, 1] ** 2 if errors.shape[1] == 2 else (errors**2).sum(axis=1)).mean())

    def show(self, value: float | None) -> str:
        return super().show(value) if value is None else f"{value:.4f}"
