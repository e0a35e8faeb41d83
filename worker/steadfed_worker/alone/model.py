"""The model that a site trains alone, and its form in a file."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.schema import Scaling, Schema
from steadfed_worker.alone.views import Inputs, Untrained, View
from steadfed_worker.learning.examples import collected


class Alone(nn.Module):
    """From unscaled inputs to estimates in float64: a score for each class, or one column with the target.

    `labels` sums up those that it was trained on: the count of each class, or the target's mean.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, view: View, head: LinearMap, labels: list[float], *, softmax: bool) -> None:
        super().__init__()
        self.view, self.labels, self.softmax, self.rows_at_once = view, labels, softmax, view.rows_at_once
        self.register_buffer("weight", head.weight.double())
        self.register_buffer("bias", head.bias.double())

    def forward(self, unscaled: Tensor) -> Tensor:
        scores = torch.addmm(self.bias, self.view(unscaled).double(), self.weight)
        return scores.softmax(dim=1) if self.softmax else scores

    def estimates(self, unscaled: NDArray[Any]) -> Tensor:
        return apply(self, unscaled, self.weight.device)

    def like_labels(self) -> NDArray[Any]:
        """Labels that have the same constant answer as its training rows."""
        counts = np.array(self.labels)
        return counts if len(counts) == 1 else np.repeat(np.arange(len(counts)), counts)

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its tensors, and the facts that `restore` needs with them."""
        scaling = self.view.scaler.scaling
        facts = {"scaling": scaling and scaling.plain(), "labels": self.labels, "softmax": self.softmax}
        waves = self.view.waves if isinstance(self.view, Inputs) else None
        return self.view.tensors() | {"weight": self.weight, "bias": self.bias}, facts | {"waves": waves}

    @classmethod
    def restore(
        cls, tensors: Mapping[str, Tensor], facts: Mapping[str, Any], schema: Schema, build: Callable[[], SharedModel]
    ) -> Self:
        scaling, waves = facts["scaling"] and Scaling.model_validate(facts["scaling"]), facts["waves"]
        view = Untrained(schema, scaling, build()) if waves is None else Inputs(schema, scaling, waves)
        view.restore(tensors)
        alone = cls(view, LinearMap(tensors["weight"], tensors["bias"]), facts["labels"], softmax=facts["softmax"])
        return alone.to(tensors["weight"].device)


def apply(module: "Alone | View", unscaled: NDArray[Any], device: torch.device) -> Tensor:
    """In parts that fit in memory."""
    step = module.rows_at_once
    parts = (unscaled[start : start + step].astype(np.float64) for start in range(0, max(1, len(unscaled)), step))
    with torch.no_grad():
        return collected((module(torch.from_numpy(part).to(device)) for part in parts), len(unscaled))
