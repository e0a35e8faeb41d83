"""The shared part of a model, seen as one flat vector `x`."""

import contextlib
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from steadfed_core.errors import InputError
from steadfed_core.models.backbones import build_backbone
from steadfed_core.models.custom import LocalState, fingerprint
from steadfed_core.problems import problem_of
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema


class SharedModel:
    """The backbone, and the common head if there is one. Its trainable parameters are views of `x`.

    The clients of one process take turns with one instance. Tied parameters appear in `x` once,
    and frozen ones not at all.
    """

    def __init__(self, model: Model, data: Schema, seed: int, device: torch.device) -> None:
        self.device = device
        self.outputs = problem_of(data, model.loss).outputs
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.backbone, self.width = build_backbone(model.backbone, data.input_shape)
            self.common = model.head.common_layer(self.width, self.outputs)
        self.module = nn.ModuleDict({"backbone": self.backbone} | ({"head": self.common} if self.common else {}))
        self.plugin = model.backbone if isinstance(model.backbone, Plugin) else None
        self.fingerprint = fingerprint(self.module) if self.plugin else None
        self.module.to(device).eval()
        self.local = LocalState(self.backbone, device) if self.plugin else None
        self._parameters = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        if not self._parameters:
            raise InputError("the backbone has no trainable parameter, so nothing is shared. Unfreeze some.")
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

    def tensors(self) -> dict[str, Tensor]:
        """Everything that defines it now, frozen parameters and buffers included."""
        return {
            name: tensor.detach() for name, tensor in (*self.module.named_parameters(), *self.module.named_buffers())
        }

    def features(self, inputs: Tensor) -> Tensor:
        if self.plugin is None:
            return cast(Tensor, self.backbone(inputs))
        with self.plugin.blamed():
            return cast(Tensor, self.backbone(inputs.clone())).flatten(1)  # it may write to its input

    @contextlib.contextmanager
    def training(self, noise: int, rows: int) -> Iterator[None]:
        """Outside this, dropout is off and BatchNorm uses its stored statistics."""
        with self.local.training(noise, rows) if self.local else contextlib.nullcontext():
            yield

    def gradient(self, loss: Tensor) -> Tensor:
        pieces = torch.autograd.grad(loss, list(self._parameters.values()), materialize_grads=True)
        return torch.cat([piece.reshape(-1) for piece in pieces])
