"""The shared part of a model, seen as one flat vector `x`."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from steadfed_core.models.backbones import build_backbone
from steadfed_core.models.custom import CustomBackbone, build_custom
from steadfed_core.models.fingerprints import common_hash, fingerprint, frozen_hashes
from steadfed_core.models.flat import FlatParameters
from steadfed_core.models.local_state import DropoutOnly, LocalState, storable
from steadfed_core.models.pretrained import PretrainedBackbone
from steadfed_core.models.site_means import AppendSiteMeans
from steadfed_core.problems import problem_of
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema

Load = Callable[[Pretrained, Schema], tuple[PretrainedBackbone, int]]  # also gives its width


class SharedModel:
    """The backbone, and the common head if there is one. `x` holds its trainable parameters; change it with `load`.

    The clients of one process take turns with one instance. Tied parameters appear in `x` once,
    and frozen ones not at all.
    """

    def __init__(self, model: Model, data: Schema, seed: int, device: torch.device, load: Load | None = None) -> None:
        self.device, self._seed, self._shape = device, seed, data.input_shape
        self._trains_in_bfloat16, self._autocast = model.precision == "bfloat16" and model.has_trained_backbone, False
        self._known: dict[bytes, bytes] | None = None
        self.outputs = problem_of(data, model).outputs
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.backbone, self.width = (
                load(model.backbone, data)
                if load and isinstance(model.backbone, Pretrained)
                else build_backbone(model.backbone, data.input_shape)
            )
            self.common = model.head.common_layer(self.width, self.outputs)
        self.plugin = model.backbone if isinstance(model.backbone, Plugin) else None
        self.custom = self.backbone if isinstance(self.backbone, CustomBackbone) else None
        self.pretrained = self.backbone if isinstance(self.backbone, PretrainedBackbone) else None
        named = self.backbone if self.custom is None else self.custom.module  # files use the user's own names
        self.module = nn.ModuleDict({"backbone": named} | ({"head": self.common} if self.common else {}))
        self.fingerprint = fingerprint(self.module) if self.plugin else None
        self.module.to(device).eval()
        self.local = None if self.custom is None else LocalState(named, self.features, self.custom.example.to(device))
        if self.pretrained is not None:
            self.fingerprint = self.pretrained.digest
            self.local = DropoutOnly(named, self.features, torch.empty(0, device=device))
        self._flat = FlatParameters(self.module, unruly=self.custom is not None)
        self.x = self._flat.x
        # By name, the buffer that takes the means of whichever site is using the model, if the backbone has one.
        self.site_means = {
            f"{name}.means": layer.means
            for name, layer in self.module.named_modules()
            if isinstance(layer, AppendSiteMeans)
        }

    @cached_property
    def frozen_hash(self) -> str | None:
        """Of a custom backbone's frozen weights, if it brings any."""
        if self.plugin is None or not (own := frozen_hashes(self.module["backbone"])):
            return None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed + 1)
            return common_hash(own, frozen_hashes(build_custom(self.plugin, self._shape)[0].module))

    @property
    def d(self) -> int:
        return len(self.x)

    def load(self, x: Tensor) -> None:
        self._flat.load(x)

    def named(self, x: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector, by parameter name."""
        return self._flat.named(x)

    def tensors(self) -> dict[str, Tensor]:
        """Everything that defines it now, frozen parameters and buffers included, in dtypes that NumPy has.

        What a pretrained backbone's files hold is left to them.
        """
        if self.pretrained is not None:
            return self.named(self.x)
        parameters = {name: storable(parameter) for name, parameter in self.module.named_parameters()}
        buffers = self.local.buffers() if self.local else {}
        return (
            parameters
            | self.named(self.x)
            | self.site_means
            | {f"backbone.{name}": buffer for name, buffer in buffers.items()}
        )

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """The inverse of `tensors`. What is not among them stays as it was built."""
        parameters = {name: p.detach() for name, p in self.module.named_parameters(remove_duplicate=False)}
        for name, tensor in (parameters | self.named(self.x) | self.site_means).items():
            if name in tensors:
                tensor.copy_(tensors[name])
        self.load(self.x)
        if self.local:
            layers = {name for name, _ in self.module.named_modules() if name.startswith("backbone")}
            own = [name for name in tensors if name.rpartition(".")[0] in layers and name not in parameters]
            self.local.load({name.removeprefix("backbone."): tensors[name] for name in own})

    def features(self, inputs: Tensor) -> Tensor:
        """In float32, whatever the precision in which the backbone computed them."""
        if self._known is not None and len(inputs) and not torch.is_grad_enabled():
            return self._remembered(inputs, self._known)
        inputs = inputs.to(self.device)
        if not self._autocast:
            return self._features(inputs)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return self._features(inputs).float()

    def _remembered(self, inputs: Tensor, known: dict[bytes, bytes]) -> Tensor:
        keys = [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in inputs.cpu().numpy()]
        if new := {key: place for place, key in enumerate(keys) if key not in known}:
            found = self._features(inputs[list(new.values())].to(self.device))
            known.update(zip(new, map(np.ndarray.tobytes, found.cpu().numpy()), strict=True))
        rows = np.frombuffer(bytearray().join(known[key] for key in keys), np.float32)
        return torch.tensor(rows.reshape(len(keys), -1), device=self.device)

    @contextlib.contextmanager
    def remembering(self) -> Iterator[None]:
        """For an evaluation, in which `x` stays as it is: a pretrained backbone then computes each row only once."""
        self._known = None if self.pretrained is None else {}
        try:
            yield
        finally:
            self._known = None

    def _features(self, inputs: Tensor) -> Tensor:
        if self.plugin is None:
            return cast(Tensor, self.backbone(inputs.float()))
        with self.plugin.blamed():
            return cast(Tensor, self.backbone(inputs))

    @contextlib.contextmanager
    def training(self, noise: int, rows: int) -> Iterator[None]:
        """Outside this, dropout is off, BatchNorm uses its stored statistics, and nothing is cast to bfloat16."""
        before, self._autocast = self._autocast, self._trains_in_bfloat16
        try:
            with self.local.training(noise, rows) if self.local else contextlib.nullcontext():
                yield
        finally:
            self._autocast = before

    def gradient(self, loss: Tensor) -> Tensor:
        if self.plugin is None:
            return self._flat.gradient(loss)
        with self.plugin.blamed():
            return self._flat.gradient(loss)
