"""Log loss."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.metrics.base import Metric, Predictions


@final
class LogLoss(Metric):
    """The mean of -ln(the probability given to the true class). A probability of 0 counts as 2⁻⁵²."""

    kind: Literal["log_loss"] = "log_loss"
    higher_is_better: bool = False
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 37)

    def measure(self, predictions: Predictions) -> float:
        given = predictions.probabilities[np.arange(len(predictions.truth)), predictions.truth]
        return float(np.log(1 / np.maximum(given, np.finfo(float).eps)).mean())

    def show(self, value: float | None) -> str:
        return super().show(value) if value is None else f"{value:.4f}"
