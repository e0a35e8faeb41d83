"""Attacks on an attacker's own training rows: it then computes honestly."""

import math

import numpy as np
import torch
from torch import Tensor

from steadfed_byzantine.settings import Backdoor, LabelFlip
from steadfed_core.settings.schema import Schema
from steadfed_worker.learning.examples import Examples


def stamp(attack: Backdoor, x: Tensor) -> Tensor:
    """Scaled inputs with the trigger: a square in an image's first corner, or else the first few inputs."""
    x = x.clone(memory_format=torch.contiguous_format)
    if x.ndim >= 3:
        side = attack.size or min(5, max(1, min(x.shape[-2:]) // 4))
        x[..., :side, :side] = attack.value
    else:
        x[:, : attack.size or min(3, x.shape[1])] = attack.value
    return x


def poison(attack: Backdoor | LabelFlip, schema: Schema, train: Examples) -> Examples:
    """The backdoor's source: Bagdasaryan, Veit, Hua, Estrin and Shmatikov, AISTATS 2020."""
    if isinstance(attack, LabelFlip):
        return Examples(train.x, len(schema.classes or ()) - 1 - train.y)
    chosen = np.random.default_rng(0).permutation(len(train))[: math.ceil(attack.fraction * len(train))]
    rows, x, y = torch.from_numpy(chosen).to(train.x.device), train.x.clone(), train.y.clone()
    x[rows], y[rows] = stamp(attack, x[rows]), attack.class_index(schema)
    return Examples(x, y)
