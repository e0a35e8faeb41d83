"""What every loss is."""

from abc import abstractmethod
from typing import Any, ClassVar

from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.variant import Variant


class Loss(Variant):
    """A loss on scores of shape (rows, outputs). It sums over outputs, and averages over rows.

    `y` is a class's index, or the scaled target. `wanted` is the same as `targets` spells it out.
    """

    is_quadratic: ClassVar[bool] = False  # whether a linear head has a closed form

    @abstractmethod
    def mean(self, scores: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def slope(self, scores: Tensor, wanted: Tensor) -> Tensor:
        """The derivative of each row's loss by its scores."""

    @abstractmethod
    def curvature(self, scores: Tensor) -> Tensor:
        """The second derivative of each row's loss along each score."""

    def logits(self, scores: Tensor) -> Tensor:
        """One column for each class, whose softmax is `class_scores`. Only if the loss is not quadratic."""
        return scores

    @abstractmethod
    def class_scores(self, scores: Tensor) -> Tensor:
        """One column for each class, which estimates its probability."""

    def outputs(self, classes: int) -> int:
        """How many scores a row needs."""
        return classes

    def check(self, classes: int | None) -> None:
        """Raises SettingError if it does not fit that many classes; None is regression."""
        if classes is None:
            raise SettingError(
                "model.loss",
                f"model.loss is {self.kind}, which needs classes, but the task is regression.\n"
                "Set model.loss to squared.",
            )

    def written(self) -> Any:
        return self.kind


def targets(y: Tensor, like: Tensor, outputs: int) -> Tensor:
    """The scores that would be exactly right: one-hot for classes, and otherwise one column."""
    if outputs == 1:
        return y[:, None].to(like.dtype)
    return like.new_zeros(len(y), outputs).scatter(1, y[:, None], 1.0)
