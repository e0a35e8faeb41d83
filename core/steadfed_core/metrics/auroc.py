"""The area under the ROC curve."""

import statistics
from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.metrics.base import Metric, Predictions


@final
class Auroc(Metric):
    """The chance that a row of a class outscores a row of another; a tie counts half. Guessing gives 0.5.

    With more than two classes it is the mean over those present, each against the rest.
    """

    kind: Literal["auroc"] = "auroc"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)

    def measure(self, predictions: Predictions) -> float | None:
        areas = []
        for index in predictions.judged_classes:
            scores, inside = predictions.scores[:, index], predictions.truth == index
            if len(others := np.sort(scores[~inside])):
                beaten = sum(np.searchsorted(others, scores[inside], side).mean() for side in ("left", "right"))
                areas.append(beaten / 2 / len(others))
        return statistics.fmean(areas) if areas else None
