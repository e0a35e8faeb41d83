"""What every metric is, and the predictions that it judges."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from steadfed_core.settings.variant import Variant

ABSURD_SCORE = 1e100


@dataclass(frozen=True)
class Predictions:
    """At least one row. `truth` and `answers` are class indices, or values in the target's own units.

    `scores` has a column for each class, and none under regression. They are probabilities, except under the squared
    loss, whose estimates may leave [0, 1].
    """

    truth: NDArray[Any]
    answers: NDArray[Any]
    scores: NDArray[np.float64]

    @property
    def judged_classes(self) -> list[int]:
        """Those that a one-against-the-rest metric averages over: the second of two, or else all that occur."""
        present: list[int] = np.unique(self.truth).tolist()
        return present if self.scores.shape[1] > 2 else [index for index in present if index == 1]

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """A copy of the scores, cut to [0, 1] and made to sum to 1. Probabilities come out as they are."""
        cut = self.scores.clip(np.finfo(float).tiny, 1)
        return np.asarray(cut / cut.sum(axis=1, keepdims=True))

    def tally(self, classes: list[int]) -> NDArray[np.int64]:
        """Three counts for each of these classes: its rows answered rightly, its rows, and the rows given it."""
        groups = self.truth[self.answers == self.truth], self.truth, self.answers
        return np.stack([np.bincount(group, minlength=self.scores.shape[1])[classes] for group in groups])


class Metric(Variant):
    """One number for a site's predictions."""

    higher_is_better: bool = True  # a setting, so that a stored run can be read without a plug-in's code

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    bounds: ClassVar[tuple[float, float]] = (-ABSURD_SCORE, ABSURD_SCORE)  # a claim outside them is rejected
    is_percentage: ClassVar[bool] = False

    @abstractmethod
    def measure(self, predictions: Predictions) -> float | None:
        """None if these rows do not define it, such as rows of one class."""

    @property
    def name(self) -> str:
        """Its key in results: the kind, or a plug-in's class in lower case."""
        return self.kind.rpartition(":")[2].lower()

    def written(self) -> Any:
        is_bare = self.plugin is None and self.model_dump(exclude_defaults=True, exclude={"kind"}) == {}
        return self.kind if is_bare else self.plain()

    def merit(self, value: float) -> float:
        """The value, signed so that more is better."""
        return value if self.higher_is_better else -value

    def worst(self, values: Iterable[float]) -> float | None:
        return min(values, key=self.merit, default=None)

    def show(self, value: float | None) -> str:
        if value is None:
            return "not measured"
        if self.is_percentage:
            return f"{value:.1%}"
        return f"{value:z.3f}" if self.bounds[1] == 1 and value > -100 else f"{value:.5g}"
