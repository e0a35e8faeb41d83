"""Accuracy."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import Metric, Predictions


@final
class Accuracy(Metric):
    """The share of rows whose answer is right."""

    kind: Literal["accuracy"] = "accuracy"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)
    is_percentage: ClassVar[bool] = True

    def measure(self, predictions: Predictions) -> float:
        return float((predictions.answers == predictions.truth).mean())
