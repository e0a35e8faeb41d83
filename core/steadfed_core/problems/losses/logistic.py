"""The logistic loss."""

from typing import Literal, final

from steadfed_core.deferred import Tensor, torch
from steadfed_core.problems.losses.base import Loss, targets
from steadfed_core.settings.base import SettingError


@final
class Logistic(Loss):
    """Cross-entropy for two classes with one score: the log odds of the second."""

    kind: Literal["logistic"] = "logistic"

    def mean(self, scores: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, targets(y, scores, 1))

    def slope(self, scores: Tensor, wanted: Tensor) -> Tensor:
        return scores.sigmoid() - wanted

    def curvature(self, scores: Tensor) -> Tensor:
        return scores.sigmoid() * (-scores).sigmoid()

    def logits(self, scores: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(scores), scores], dim=1)

    def class_scores(self, scores: Tensor) -> Tensor:
        return torch.cat([(-scores).sigmoid(), scores.sigmoid()], dim=1)

    def outputs(self, classes: int) -> int:
        return 1

    def check(self, classes: int | None) -> None:
        super().check(classes)
        if classes != 2:
            raise SettingError(
                "model.loss",
                f"model.loss is logistic, which is for two classes, but the data has {classes}.\n"
                "Set model.loss to cross_entropy.",
            )
