"""A loaded pretrained network as a backbone: which of its weights train, and how inputs are prepared for it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from steadfed_core.columns.text import Text
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema

Pooled = Callable[..., Tensor]  # from the network and its inputs to (rows, features)


def matching(names: Iterable[str], patterns: Sequence[str], key: str) -> list[str]:
    """The dotted names that hold one of the patterns as whole parts: `layer4`, `layer.5` or `*_proj`."""
    names = list(names)
    found = {each: [name for name in names if fnmatchcase(f".{name}.", f"*.{each}.*")] for each in patterns}
    if unknown := [pattern for pattern, some in found.items() if not some]:
        parts = dict.fromkeys(part for name in names for part in name.split(".") if not part.isdecimal())
        raise InputError(f"{key}: the model has no such layer as {listing(unknown)}. Use any of {listing(parts, 30)}.")
    chosen = {name for some in found.values() for name in some}
    return [name for name in names if name in chosen]


def freeze(network: nn.Module, settings: Pretrained) -> None:
    """After any adapters are in. BatchNorm stays as it came: its statistics would differ from site to site."""
    named = dict(network.named_parameters())
    trained = {name for name in named if ".lora_" in name}
    if settings.train is not None or settings.lora is None:
        trained.update(named if settings.train is None else matching(named, settings.train, "model.backbone.train"))
    for name, parameter in named.items():
        parameter.requires_grad_(name in trained)
    for layer in network.modules():
        if isinstance(layer, _NormBase):
            layer.requires_grad_(False)
    for parameter in named.values():
        if settings.frozen_type == "bfloat16" and not parameter.requires_grad and parameter.ndim > 1:
            parameter.data = parameter.data.bfloat16()


class PretrainedBackbone(nn.Module):
    """`digest` identifies the files that the network came from."""

    def __init__(self, network: nn.Module, pooled: Pooled, digest: str) -> None:
        super().__init__()
        self.network, self._pooled, self.digest = network, pooled, digest
        self._is_half = any(each.dtype == torch.bfloat16 for each in network.parameters())

    def widen(self) -> None:
        """To float32 throughout, as an exported file must be."""
        self.float()
        self._is_half = False

    def _features(self, *inputs: Tensor) -> Tensor:
        if not self._is_half:
            return self._pooled(self.network, *inputs).float()
        with torch.autocast(inputs[0].device.type, torch.bfloat16, cache_enabled=False):
            return self._pooled(self.network, *inputs).float()


class TextBackbone(PretrainedBackbone):
    """Each text column's features, and then the table's other inputs as they are."""

    def __init__(self, network: nn.Module, pooled: Pooled, digest: str, schema: Schema, vocabulary: int) -> None:
        super().__init__(network, pooled, digest)
        self._vocabulary, self._texts = vocabulary, [isinstance(kind, Text) for kind in schema.kinds.values()]
        self._widths = [len(kind.describe_inputs(name)) for name, kind in schema.kinds.items()]

    def forward(self, inputs: Tensor) -> Tensor:
        parts = list(zip(inputs.split(self._widths, dim=1), self._texts, strict=True))
        others = [part for part, is_text in parts if not is_text]
        return torch.cat([*(self._read(part) for part, is_text in parts if is_text), *others], dim=1)

    def _read(self, ids: Tensor) -> Tensor:
        present = (ids >= 0) | (torch.arange(ids.shape[1], device=ids.device) == 0)  # an empty text has one token
        if not torch.compiler.is_compiling():
            longest = int(present.sum(dim=1).max()) if len(ids) else 1
            ids, present = ids[:, :longest], present[:, :longest]
        return self._features(ids.clamp(0, self._vocabulary - 1).long(), present.long())


@dataclass(frozen=True)
class Preparation:
    """A model's own: the middle square of an image, `crop` of its shorter side, is brought to `side` pixels."""

    side: int
    crop: float
    mean: Sequence[float]
    deviation: Sequence[float]
    bicubic: bool
    is_fixed: bool  # whether it takes no other side


class ImageBackbone(PretrainedBackbone):
    """It takes pixels from 0 to `white`. An image smaller than the model's side is not cropped, only enlarged."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, pooled: Pooled, digest: str, own: Preparation, settings: Pretrained) -> None:
        super().__init__(network, pooled, digest)
        if own.is_fixed and settings.size not in (None, own.side):
            raise InputError(f"model.backbone.size is {settings.size}, but the model takes only {own.side}. Remove it.")
        self._own, self._side = own, settings.size or own.side
        for name, values in (("mean", own.mean), ("deviation", own.deviation)):
            self.register_buffer(name, settings.white * torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        channels, height, width = images.shape[1:]
        images = images[:, : 3 if channels > 2 else 1]  # without transparency
        if len(self.mean) == 1:
            images = images.mean(dim=1, keepdim=True)
        kept = max(min(height, width, self._side), round(min(height, width) * self._own.crop))
        top, left = round((height - kept) / 2), round((width - kept) / 2)
        images = images[:, :, top : top + kept, left : left + kept]
        if kept != self._side:
            mode = "bicubic" if self._own.bicubic else "bilinear"
            images = nn.functional.interpolate(images, (self._side,) * 2, mode=mode, antialias=kept > self._side)
        return self._features((images - self.mean) / self.deviation)
