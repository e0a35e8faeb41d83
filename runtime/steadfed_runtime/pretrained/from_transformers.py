"""Transformers' encoders and language models for text, and its image models."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from steadfed_core.columns.text import Text
from steadfed_core.errors import InputError, listing
from steadfed_core.models.pretrained import Pooled, Preparation, TextBackbone
from steadfed_core.settings.schema import Schema
from steadfed_runtime.pretrained.files import ModelFiles

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_BICUBIC = 3

os.environ["USE_HUB_KERNELS"] = "NO"  # or Transformers fetches and runs compiled code of its own accord
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _network(files: ModelFiles, takes: str) -> Any:
    network, report = transformers.AutoModel.from_pretrained(
        files.folder,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **_SAFELY,
    )
    if network.main_input_name != takes:
        data = "text" if takes == "input_ids" else "images"
        raise InputError(f"{files.name} is no model for {data}, which this data is. Choose another.")
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise InputError(f"{files.name} has no weights for {listing(sorted(missing), 3)}. Get it again.")
    if hasattr(network, "pooler") and list(getattr(network.pooler, "parameters", list)()):
        network.pooler = None  # the tokens' mean takes its place
    return network.get_encoder() if getattr(network.config, "is_encoder_decoder", False) else network


@cache
def tokeniser(files: ModelFiles) -> Any:
    found = transformers.AutoTokenizer.from_pretrained(files.folder, **_SAFELY)
    if len(found) <= len(found.all_special_ids) + 1:  # without its files, it is built empty
        raise InputError(f"{files.name} has no tokeniser. Put tokenizer.json beside its weights.")
    return found


def text_backbone(files: ModelFiles, schema: Schema, adapted: Callable[[nn.Module], nn.Module]) -> TextBackbone:
    network = _network(files, "input_ids")
    most = min(tokeniser(files).model_max_length, getattr(network.config, "max_position_embeddings", None) or 2**31)
    if long := [name for name, kind in schema.kinds.items() if isinstance(kind, Text) and kind.tokens > most]:
        raise InputError(f"{files.name} reads at most {most} tokens. Lower data.columns.{long[0]}.tokens.")
    vocabulary = network.get_input_embeddings().num_embeddings
    network.config.use_cache = False
    return TextBackbone(adapted(network), _mean_of_tokens, files.digest, schema, vocabulary)


def _mean_of_tokens(network: nn.Module, ids: Tensor, present: Tensor) -> Tensor:
    states: Tensor = network(input_ids=ids, attention_mask=present).last_hidden_state.float()
    return (states * present[:, :, None]).sum(dim=1) / present.sum(dim=1, keepdim=True)


def image_network(files: ModelFiles) -> tuple[nn.Module, Pooled]:
    return _network(files, "pixel_values"), _mean_of_patches


def _mean_of_patches(network: nn.Module, images: Tensor) -> Tensor:
    states: Tensor = network(pixel_values=images).last_hidden_state
    return states.mean(dim=(2, 3) if states.ndim == 4 else 1)


def preparation(files: ModelFiles) -> Preparation:
    if not (files.folder / "preprocessor_config.json").exists():
        raise InputError(f"{files.name} has no preprocessor_config.json, so it is no model for images. Choose another.")
    own = transformers.AutoImageProcessor.from_pretrained(files.folder, **_SAFELY)
    resized = own.size.get("shortest_edge") or own.size["height"]
    side = own.crop_size["height"] if getattr(own, "do_center_crop", None) else resized
    crop = getattr(own, "crop_pct", None) or min(1.0, side / resized)
    mean, deviation = (own.image_mean, own.image_std) if own.do_normalize else ([0.0] * 3, [1.0] * 3)
    return Preparation(side, crop, mean, deviation, own.resample == _BICUBIC, files.config["model_type"] == "vit")
