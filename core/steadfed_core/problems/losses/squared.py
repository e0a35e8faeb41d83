"""The squared error."""

from typing import ClassVar, Literal, final

from steadfed_core.deferred import Tensor, torch
from steadfed_core.problems.losses.base import Loss, targets


@final
class Squared(Loss):
    """Against the target, or against one-hot classes. Its class scores may leave [0, 1]."""

    kind: Literal["squared"] = "squared"
    is_quadratic: ClassVar[bool] = True

    def mean(self, scores: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.mse_loss(scores, targets(y, scores, scores.shape[1]), reduction="sum") / len(y)

    def slope(self, scores: Tensor, wanted: Tensor) -> Tensor:
        return 2 * (scores - wanted)

    def curvature(self, scores: Tensor) -> Tensor:
        return torch.full_like(scores, 2)

    def class_scores(self, scores: Tensor) -> Tensor:
        return scores

    def check(self, classes: int | None) -> None:
        """It fits every task."""
