"""Balanced accuracy."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.metrics.base import Metric, Predictions


@final
class BalancedAccuracy(Metric):
    """The mean recall of the classes present, of which there must be two. Always giving one answer scores 1/classes."""

    kind: Literal["balanced_accuracy"] = "balanced_accuracy"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)
    is_percentage: ClassVar[bool] = True

    def measure(self, predictions: Predictions) -> float | None:
        right, actual, _ = predictions.tally(np.unique(predictions.truth).tolist())
        return float((right / actual).mean()) if len(actual) > 1 else None
