"""Root mean squared error."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import ABSURD_SCORE, Metric, Predictions


@final
class Rmse(Metric):
    """The root of the mean squared error, in the target's own units."""

    kind: Literal["rmse"] = "rmse"
    higher_is_better: bool = False
    tasks: ClassVar[tuple[str, ...]] = ("regression",)
    bounds: ClassVar[tuple[float, float]] = (0, ABSURD_SCORE)

    def measure(self, predictions: Predictions) -> float:
        return float(((predictions.answers - predictions.truth) ** 2).mean() ** 0.5)
