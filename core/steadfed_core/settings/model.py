"""The `model` block."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from steadfed_core.heads import AnyHead, SharedHead
from steadfed_core.problems.decisions import Goal
from steadfed_core.problems.losses import AnyLoss, Squared
from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, NonNegative, Section, added
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Timm, Transformer


class Identity(Section):
    kind: Literal["identity"] = "identity"


class Linear(Section):
    kind: Literal["linear"] = "linear"
    width: Count = 16


class Mlp(Section):
    kind: Literal["mlp"] = "mlp"
    widths: list[Count] = Field(default=[128, 32], min_length=1)
    skip: bool = False  # the head also sees the input itself
    site_means: bool = added(False)  # the first layer also sees the mean of each input at the site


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


Backbone = Annotated[
    Identity | Linear | Mlp | Cnn | MnistCnn | ResNet18 | Timm | Transformer | Plugin, BY_KIND, BARE_KIND
]


def _expecting(forms: str) -> WrapValidator:
    """One message for a key with several forms, instead of the first form's complaint."""

    def check(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(f"{str(given)[:60]} is not {forms}") from None

    return WrapValidator(check)


ClassWeights = Annotated[
    Literal["balanced"] | dict[str, Annotated[float, Field(ge=1e-9, le=1e9)]],
    _expecting("balanced, or a positive weight by class, such as {ill: 5}"),
]
Threshold = Annotated[
    Annotated[float, Field(ge=0, le=1)] | Goal, _expecting("a probability such as 0.2, f1 or balanced_accuracy")
]


class Model(Section):
    backbone: Backbone
    head: AnyHead = SharedHead()
    loss: AnyLoss = Squared()
    l2: NonNegative = 0.0
    class_weights: ClassWeights | None = added(None)
    threshold: Threshold | None = added(None)
    safety_net: bool = added(False)
    inoculate: bool = added(False)
    precision: Literal["float32", "bfloat16"] = added("float32")  # of the backbone's training passes

    @property
    def has_trained_backbone(self) -> bool:
        return not isinstance(self.backbone, Identity)

    @property
    def needs_images(self) -> bool:
        return isinstance(self.backbone, Cnn | MnistCnn | ResNet18 | Timm)
