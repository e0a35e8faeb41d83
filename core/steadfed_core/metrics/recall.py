"""Recall."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import Metric, Predictions


@final
class Recall(Metric):
    """The share of a class's rows that are given that class."""

    kind: Literal["recall"] = "recall"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)
    is_percentage: ClassVar[bool] = True

    def measure(self, predictions: Predictions) -> float | None:
        right, actual, _ = predictions.tally(predictions.judged_classes)
        return float((right / actual).mean()) if len(actual) else None
