"""The `model` block."""

from typing import Annotated, Literal

from pydantic import Field

from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, NonNegative, Positive, Section
from steadfed_core.settings.plugin import Plugin


class Identity(Section):
    kind: Literal["identity"] = "identity"


class Linear(Section):
    kind: Literal["linear"] = "linear"
    width: Count = 16


class Mlp(Section):
    kind: Literal["mlp"] = "mlp"
    widths: list[Count] = Field(default=[128, 32], min_length=1)
    skip: bool = False  # the head also sees the input itself


class Cnn(Section):
    """Two convolutions, then dense layers. The defaults are Toso et al.'s CIFAR-10 backbone."""

    kind: Literal["cnn"] = "cnn"
    channels: tuple[Count, Count] = (64, 64)
    widths: list[Count] = Field(default=[120, 64], min_length=1)


class MnistCnn(Section):
    """With the head, the two convolutions and two dense layers of Malinovsky et al."""

    kind: Literal["mnist_cnn"] = "mnist_cnn"
    channels: tuple[Count, Count] = (32, 64)
    widths: list[Count] = Field(default=[128], min_length=1)


class ResNet18(Section):
    kind: Literal["resnet18"] = "resnet18"
    norm: Literal["layer", "group"] = "layer"


class SharedHead(Section):
    kind: Literal["shared"] = "shared"
    bias: bool = True


class RidgeHead(Section):
    kind: Literal["ridge"] = "ridge"
    bias: bool = True
    penalty: NonNegative = 0.05
    batch_size: Count | None = None


class SgdHead(Section):
    kind: Literal["sgd"] = "sgd"
    bias: bool = True
    lr: Positive = 0.01
    steps: Count = 10
    batch_size: Count | None = None


class ShrinkHead(Section):
    kind: Literal["shrink"] = "shrink"
    batch_size: Count | None = None


Backbone = Annotated[Identity | Linear | Mlp | Cnn | MnistCnn | ResNet18 | Plugin, BY_KIND, BARE_KIND]
Head = Annotated[SharedHead | RidgeHead | SgdHead | ShrinkHead, BY_KIND, BARE_KIND]
Loss = Literal["squared", "cross_entropy", "logistic"]


class Model(Section):
    backbone: Backbone
    head: Head = SharedHead()
    loss: Loss = "squared"
    l2: NonNegative = 0.0
