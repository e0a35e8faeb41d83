"""Cross-entropy."""

from typing import Literal, final

from steadfed_core.deferred import Tensor, torch
from steadfed_core.problems.losses.base import Loss


@final
class CrossEntropy(Loss):
    """The negative log of the right class's probability, under the softmax of the scores."""

    kind: Literal["cross_entropy"] = "cross_entropy"

    def mean(self, scores: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(scores, y)

    def slope(self, scores: Tensor, wanted: Tensor) -> Tensor:
        return scores.softmax(dim=1) - wanted

    def curvature(self, scores: Tensor) -> Tensor:
        """Among scores that sum to zero, since shifting all of them changes nothing."""
        chances, classes = scores.softmax(dim=1), scores.shape[1]
        return chances * (1 - chances) * (classes / (classes - 1))

    def class_scores(self, scores: Tensor) -> Tensor:
        return scores.softmax(dim=1)
