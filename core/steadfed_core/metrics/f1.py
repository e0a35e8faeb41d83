"""The F1 score."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import Metric, Predictions


@final
class F1(Metric):
    """The harmonic mean of a class's precision and recall."""

    kind: Literal["f1"] = "f1"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)

    def measure(self, predictions: Predictions) -> float | None:
        right, actual, given = predictions.tally(predictions.judged_classes)
        return float((2 * right / (actual + given)).mean()) if len(actual) else None
