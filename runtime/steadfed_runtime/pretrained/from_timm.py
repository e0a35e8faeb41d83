"""timm's image models."""

import timm
from safetensors.torch import load_file
from torch import Tensor, nn

from steadfed_core.models.pretrained import Pooled, Preparation
from steadfed_runtime.pretrained.files import ModelFiles


def image_network(files: ModelFiles) -> tuple[nn.Module, Pooled]:
    """timm is not asked to find the weights, since it would also take a pickle or an address."""
    network = timm.create_model(f"local-dir:{files.folder}", pretrained=False)
    network.load_state_dict(load_file(files.folder / "model.safetensors"))
    network.reset_classifier(0)
    return network, _pooled


def _pooled(network: nn.Module, images: Tensor) -> Tensor:
    features: Tensor = network(images)
    return features


def preparation(files: ModelFiles) -> Preparation:
    stated = files.config.get("pretrained_cfg", files.config)
    own = timm.data.resolve_data_config(pretrained_cfg=stated)
    bicubic, is_fixed = own["interpolation"] == "bicubic", bool(stated.get("fixed_input_size"))
    return Preparation(own["input_size"][-1], min(1.0, own["crop_pct"]), own["mean"], own["std"], bicubic, is_fixed)
