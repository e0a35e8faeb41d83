"""Mean absolute error."""

from typing import ClassVar, Literal, final

from steadfed_core.metrics.base import ABSURD_SCORE, Metric, Predictions


@final
class Mae(Metric):
    """The mean size of an error, in the target's own units."""

    kind: Literal["mae"] = "mae"
    higher_is_better: bool = False
    tasks: ClassVar[tuple[str, ...]] = ("regression",)
    bounds: ClassVar[tuple[float, float]] = (0, ABSURD_SCORE)

    def measure(self, predictions: Predictions) -> float:
        return float(abs(predictions.answers - predictions.truth).mean())
