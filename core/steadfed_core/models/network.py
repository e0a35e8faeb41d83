"""The shared part of a model, seen as one flat vector `x`."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from steadfed_core.models.backbones import build_backbone
from steadfed_core.settings.model import Model, SharedHead
from steadfed_core.settings.schema import Schema


class Network:
    """The backbone, followed by the head if that is shared. Its parameters are views of `x`.

    It holds nothing of a client's, so the clients of one process take turns with one instance.
    """

    def __init__(self, model: Model, data: Schema, seed: int, device: torch.device) -> None:
        self.device = device
        self.outputs = 1 if data.classes is None or model.loss == "logistic" else len(data.classes)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            backbone, self.width = build_backbone(model.backbone, data.input_shape)
            parts = OrderedDict(backbone=backbone)
            if isinstance(model.head, SharedHead):
                parts["head"] = nn.Linear(self.width, self.outputs, bias=model.head.bias)
        self.module = nn.Sequential(parts).to(device)
        self._parameters = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        self.x = torch.cat([p.detach().reshape(-1) for p in self._parameters.values()])
        for name, view in self.named(self.x).items():
            self._parameters[name].data = view

    @property
    def d(self) -> int:
        return len(self.x)

    def load(self, x: Tensor) -> None:
        self.x.copy_(x)

    def named(self, x: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector, by parameter name."""
        pieces = x.split([p.numel() for p in self._parameters.values()])
        return {name: piece.view(p.shape) for (name, p), piece in zip(self._parameters.items(), pieces, strict=True)}

    def __call__(self, inputs: Tensor) -> Tensor:
        """Scores if the head is shared, and otherwise features."""
        outputs: Tensor = self.module(inputs)
        return outputs

    def gradient(self, loss: Tensor) -> Tensor:
        pieces = torch.autograd.grad(loss, list(self._parameters.values()), materialize_grads=True)
        return torch.cat([piece.reshape(-1) for piece in pieces])
