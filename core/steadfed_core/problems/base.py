"""What every task provides: targets from labels, and answers from scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor
from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.models.linear import LinearMap
from steadfed_core.problems.losses.base import Loss, targets
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_core.settings.model import Model


@dataclass(frozen=True)
class Problem(ABC):
    """A task under a loss.

    `labels` are as a site reads them: class indices, or the target in its own units. `y` is what training sees of them.
    `scores` are a head's outputs, of shape (rows, outputs).
    """

    schema: Schema
    model: "Model"

    @property
    def loss(self) -> Loss:
        return self.model.loss

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    @abstractmethod
    def default_metric(self) -> Metric: ...

    @abstractmethod
    def y_of(self, labels: NDArray[Any]) -> NDArray[Any]: ...

    @abstractmethod
    def summarised(self, labels: NDArray[Any]) -> NDArray[Any] | None:
        """What a site's summary holds of its labels, if they need a scale."""

    @abstractmethod
    def estimates(self, scores: Tensor) -> Tensor:
        """What a user gets: a score for each class, or the target in its own units."""

    @abstractmethod
    def predictions(self, scores: Tensor, labels: NDArray[Any]) -> Predictions: ...

    @abstractmethod
    def constant(self, train: NDArray[Any], test: NDArray[Any]) -> Predictions:
        """For the test labels, the one answer that suits the training labels best."""

    @abstractmethod
    def table(self, scores: Tensor) -> list[list[Any]]:
        """A header, and a line for each row, as `predict` writes them."""

    @abstractmethod
    def invented(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Random labels, for an adversary that has no data."""

    @abstractmethod
    def check(self) -> None:
        """Raises SettingError if the model's settings do not fit the task."""

    def training_loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """What the shared parameters descend."""
        return self.loss.mean(scores, y)

    def at_site(self, y: Tensor) -> Self:
        """With the settings filled in that depend on a site's training targets."""
        return self

    def decided(self, scores: Tensor, y: Tensor) -> Self:
        """With those filled in that depend on its finished model's scores for them."""
        return self

    def with_model(self, **changes: object) -> Self:
        return replace(self, model=self.model.model_copy(update=changes))

    def finished(self, head: LinearMap, features: Tensor, y: Tensor) -> LinearMap:
        """A site's fitted head, with any last correction that its training rows call for."""
        return head

    def wanted(self, y: Tensor, like: Tensor) -> Tensor:
        """The scores that would be exactly right."""
        return targets(y, like, self.outputs)
