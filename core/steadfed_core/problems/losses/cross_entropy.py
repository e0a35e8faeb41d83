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

    def class_scores(self, scores: Tensor) -> Tensor:
        return scores.softmax(dim=1)
