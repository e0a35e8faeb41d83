"""Average precision."""

import statistics
from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.metrics.base import Metric, Predictions


@final
class AveragePrecision(Metric):
    """The area under the precision-recall curve, in steps. Guessing gives the class's share of the rows.

    It is the mean, over a class's rows, of the precision among the rows that score at least as high.
    """

    kind: Literal["average_precision"] = "average_precision"
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)

    def measure(self, predictions: Predictions) -> float | None:
        areas = []
        for index in predictions.judged_classes:
            scores, inside = predictions.scores[:, index], predictions.truth == index
            if not inside.all():
                own, every = np.sort(scores[inside]), np.sort(scores)
                found, flagged = (len(among) - np.searchsorted(among, own) for among in (own, every))
                areas.append((found / flagged).mean())
        return statistics.fmean(areas) if areas else None
