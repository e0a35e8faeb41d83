"""Precision."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import Metric, Predictions


@final
class Precision(Metric):
    """The share of the rows given a class that belong to it. A class that occurs but is never given scores 0."""

    kind: Literal["precision"] = "precision"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)
    is_percentage: ClassVar[bool] = True

    def measure(self, predictions: Predictions) -> float | None:
        right, _, given = predictions.tally(predictions.judged_classes)
        return float((right / given.clip(min=1)).mean()) if len(given) else None
