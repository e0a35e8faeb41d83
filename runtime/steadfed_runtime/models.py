"""Builds the shared model. A pretrained backbone comes from files, which the core does not read."""

import torch

from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.model import Model
from steadfed_core.settings.schema import Schema
from steadfed_runtime.pretrained.loading import load_backbone


def shared_model(model: Model, data: Schema, seed: int, device: torch.device) -> SharedModel:
    return SharedModel(model, data, seed, device, load_backbone)
