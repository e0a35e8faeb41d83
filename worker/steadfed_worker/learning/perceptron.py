"""The plain `mlp` backbone and its gradient, written out. On a small model, autograd costs more than the arithmetic."""

from typing import Self

import torch
from torch import Tensor, nn

from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.model import Mlp, Model


class Perceptron:
    """It reads the weights that were last loaded into the shared model, and uses the operations that autograd would."""

    def __init__(self, shared: SharedModel) -> None:
        layers = [layer for layer in shared.backbone.children() if isinstance(layer, nn.Linear)]
        self._layers = [(layer.weight.detach(), layer.weight.detach().T, layer.bias.detach()) for layer in layers]
        self._x, self.widths = shared.x, [layers[0].in_features, *(layer.out_features for layer in layers)]
        self._sizes = [part.numel() for weight, _, bias in self._layers for part in (weight, bias)]

    @classmethod
    def of(cls, model: Model, shared: SharedModel) -> Self | None:
        """None unless the model is no more than such a backbone in float32, under a private head."""
        backbone = model.backbone
        is_plain = isinstance(backbone, Mlp) and not backbone.skip and not backbone.site_means
        return cls(shared) if is_plain and shared.common is None and model.precision == "float32" else None

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """The inputs, and then each layer's output. The last are the features."""
        values = [inputs.to(self._x).flatten(1)]
        for _, transposed, bias in self._layers:
            values.append(torch.addmm(bias, values[-1], transposed).relu_())
        return values

    def backward(self, values: list[Tensor], slope: Tensor) -> Tensor:
        """The flat gradient, from what `forward` gave and the loss's derivative by the features."""
        gradient = torch.empty_like(self._x)
        parts = gradient.split_with_sizes(self._sizes)
        for index, (weight, _, _) in reversed(list(enumerate(self._layers))):
            slope = torch.ops.aten.threshold_backward.default(slope, values[index + 1], 0)
            torch.mm(slope.T, values[index], out=parts[2 * index].view_as(weight))
            torch.sum(slope, dim=0, out=parts[2 * index + 1])
            if index:
                slope = slope @ weight
        return gradient
