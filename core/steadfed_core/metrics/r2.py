"""The coefficient of determination."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import ABSURD_SCORE, Metric, Predictions


@final
class R2(Metric):
    """The share of the target's variance that is explained. 1 is perfect, and the mean of these very rows gives 0."""

    kind: Literal["r2"] = "r2"
    tasks: ClassVar[tuple[str, ...]] = ("regression",)
    bounds: ClassVar[tuple[float, float]] = (-ABSURD_SCORE, 1)

    def measure(self, predictions: Predictions) -> float | None:
        truth = predictions.truth.astype(float)
        if truth.min() == truth.max() or not (variance := truth.var()):
            return None
        return float(1 - ((predictions.answers - truth) ** 2).mean() / variance)
