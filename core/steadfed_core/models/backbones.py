"""The built-in backbones. They normalise by layer or by group, never by batch."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from steadfed_core.models.custom import build_custom
from steadfed_core.models.site_means import AppendSiteMeans
from steadfed_core.settings.model import Backbone, Cnn, Identity, Linear, Mlp, MnistCnn, ResNet18
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained


def build_backbone(settings: Backbone, shape: Sequence[int]) -> tuple[nn.Module, int]:
    """The module for examples of this shape, and the width of its output."""
    inputs = math.prod(shape)
    match settings:
        case Identity():
            return nn.Flatten(), inputs
        case Linear():
            return nn.Sequential(nn.Flatten(), nn.Linear(inputs, settings.width, bias=False)), settings.width
        case Plugin():
            return build_custom(settings, shape)
        case Mlp(skip=True):
            return _WithInput(*_mlp(inputs, settings)), inputs + settings.widths[-1]
        case Mlp():
            return nn.Sequential(*_mlp(inputs, settings)), settings.widths[-1]
        case Cnn() | MnistCnn():
            return _cnn(settings, shape), settings.widths[-1]
        case ResNet18():
            return _resnet18(shape[0], settings.norm), 512
        case Pretrained():
            raise ValueError("a pretrained backbone comes from files: use steadfed_runtime.models.shared_model")


class _WithInput(nn.Sequential):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([inputs.flatten(1), super().forward(inputs)], dim=1)  # type: ignore[no-untyped-call]


class _ChannelsLast(nn.Sequential):
    """Only the layout in memory changes. On a CPU, pooling is much faster that way."""

    def forward(self, images: Tensor) -> Tensor:
        # The same as `.to(memory_format=torch.channels_last)`, which vmap refuses.
        laid_out = images.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)
        features: Tensor = super().forward(laid_out)  # type: ignore[no-untyped-call]
        return features


def _dense(inputs: int, widths: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in pairwise([inputs, *widths]):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return layers


def _mlp(inputs: int, settings: Mlp) -> list[nn.Module]:
    if settings.site_means:
        return [AppendSiteMeans(inputs), *_dense(2 * inputs, settings.widths)]
    return _dense(inputs, settings.widths)


def _cnn(settings: Cnn | MnistCnn, shape: Sequence[int]) -> nn.Module:
    channels, height, width = shape
    kernel = 5 if isinstance(settings, Cnn) else 3
    # Unpadded, as in the papers, unless the image would then vanish.
    padding = 0 if min(height, width) >= 16 else kernel // 2
    layers: list[nn.Module] = []
    for before, after in pairwise([channels, *settings.channels]):
        layers += [nn.Conv2d(before, after, kernel, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]
        height, width = ((side + 2 * padding - kernel + 1) // 2 for side in (height, width))
    return _ChannelsLast(*layers, *_dense(settings.channels[-1] * height * width, settings.widths))


def _normalised_conv(before: int, after: int, kernel: int, stride: int, norm: str) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, padding=kernel // 2, bias=False),
        nn.GroupNorm(1 if norm == "layer" else 32, after),
    )


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, norm: str) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.body = nn.Sequential(
            _normalised_conv(before, after, 3, stride, norm), nn.ReLU(), _normalised_conv(after, after, 3, 1, norm)
        )
        self.skip = nn.Identity() if before == after else _normalised_conv(before, after, 1, stride, norm)

    def forward(self, images: Tensor) -> Tensor:
        total: Tensor = self.body(images) + self.skip(images)
        return total.relu()


class _SpatialMean(nn.Module):
    """Adaptive pooling would do, but its gradient is not deterministic on CUDA."""

    def forward(self, images: Tensor) -> Tensor:
        return images.mean(dim=(2, 3))


def _resnet18(channels: int, norm: str) -> nn.Module:
    """He, Zhang, Ren and Sun, CVPR 2016, with the 3×3 stem that small images need."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [_Residual(before, after, norm) for before, after in pairwise(widths)]
    return nn.Sequential(_normalised_conv(channels, 64, 3, 1, norm), nn.ReLU(), *blocks, _SpatialMean())
