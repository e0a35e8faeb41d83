"""Mean squared error."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import ABSURD_SCORE, Metric, Predictions


@final
class Mse(Metric):
    """The mean squared error, in the target's own units."""

    kind: Literal["mse"] = "mse"
    higher_is_better: bool = False
    tasks: ClassVar[tuple[str, ...]] = ("regression",)
    bounds: ClassVar[tuple[float, float]] = (0, ABSURD_SCORE)

    def measure(self, predictions: Predictions) -> float:
        return float(((predictions.answers - predictions.truth) ** 2).mean())
