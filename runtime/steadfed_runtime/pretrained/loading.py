"""From a pretrained model's files to a backbone."""

import contextlib
from collections.abc import Iterator
from types import ModuleType

import torch
from torch import nn

from steadfed_core.errors import InputError
from steadfed_core.models.pretrained import ImageBackbone, Preparation, PretrainedBackbone, freeze, matching
from steadfed_core.settings.pretrained import Lora, Pretrained
from steadfed_core.settings.schema import Schema
from steadfed_runtime.pretrained.files import ModelFiles, files_of


def load_backbone(settings: Pretrained, schema: Schema) -> tuple[PretrainedBackbone, int]:
    """The backbone, and the width of its output."""
    files = files_of(settings)
    with blaming(files):
        backbone: PretrainedBackbone
        if schema.columns is not None:
            from steadfed_runtime.pretrained.from_transformers import text_backbone

            backbone = text_backbone(files, schema, lambda network: _adapted(network, settings))
        else:
            network, pooled = _library(files).image_network(files)
            backbone = ImageBackbone(_adapted(network, settings), pooled, files.digest, preparation(files), settings)
        with torch.no_grad():
            return backbone, backbone.eval()(torch.ones(1, *schema.input_shape)).shape[1]


def preparation(files: ModelFiles) -> Preparation:
    with blaming(files):
        found: Preparation = _library(files).preparation(files)
        return found


def _library(files: ModelFiles) -> ModuleType:
    if files.kind == "timm":
        from steadfed_runtime.pretrained import from_timm

        return from_timm
    from steadfed_runtime.pretrained import from_transformers

    return from_transformers


def _adapted(network: nn.Module, settings: Pretrained) -> nn.Module:
    if settings.lora is not None:
        _add_adapters(network, settings.lora)
    freeze(network, settings)
    return network


def _add_adapters(network: nn.Module, lora: Lora) -> None:
    """By default to the layers that PEFT chooses for the architecture; in one that it does not know, to all."""
    import peft

    able = {
        name: layer
        for name, layer in network.named_modules()
        if type(layer).__name__ in ("Linear", "Conv1D") or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    }
    architecture = getattr(getattr(network, "config", None), "model_type", None)
    usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(architecture, ())
    patterns = lora.layers or [each for each in usual if any(name.endswith(f".{each}") for name in able)]
    chosen = matching(able, patterns, "model.backbone.lora.layers") if patterns else list(able)
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=chosen,
        fan_in_fan_out=type(able[chosen[0]]).__name__ == "Conv1D",
    )
    peft.inject_adapter_in_model(config, network)


@contextlib.contextmanager
def blaming(files: ModelFiles) -> Iterator[None]:
    """The libraries fail in many ways on a model that they cannot use."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        if "torchvision" in cause:
            raise InputError(
                f"torchvision does not fit this torch ({cause}).\nInstall both from one place: with conda's torch, "
                "run `pip uninstall torchvision`, then `conda install -c conda-forge torchvision`."
            ) from None
        raise InputError(
            f"{files.name} cannot be used as a backbone for this data ({type(error).__name__}: {cause}). "
            "Choose another, or check that its files are whole."
        ) from None
