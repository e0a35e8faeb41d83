"""The features on which a site tries a linear model. Each view maps unscaled inputs to (rows, `width`)."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.schema import Scaling, Schema
from steadfed_worker.inference.scaler import Scaler

_LONGEST_SIDE = 32
_VALUES_AT_ONCE = 2**20
_FREQUENCY = 1.3  # radians for a typical row's length


class Inputs(nn.Module):
    """The inputs, centred and of length 1 on average, and `waves` random cosines of them. Large images are pooled.

    The cosines make ridge regression approximate a Gaussian kernel's, without keeping any row in the model.
    Source: Rahimi and Recht, Random Features for Large-Scale Kernel Machines, NeurIPS 2007.
    """

    centre: Tensor
    length: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, schema: Schema, scaling: Scaling, waves: int) -> None:
        super().__init__()
        shape = schema.input_shape
        self.scaler, self.waves = Scaler(scaling, len(shape)), waves
        self._pooling = [-(-side // _LONGEST_SIDE) for side in shape[1:]] if len(shape) == 3 else []
        inputs = self._flat(torch.zeros(1, *shape)).shape[1]
        self.width = inputs + waves
        self.rows_at_once = max(1, _VALUES_AT_ONCE // (math.prod(shape) + waves))
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("length", torch.ones(()))
        for name, values in zip(("frequencies", "phases"), _waves(inputs, waves), strict=True):
            self.register_buffer(name, values, persistent=False)

    def _flat(self, unscaled: Tensor) -> Tensor:
        x: Tensor = self.scaler(unscaled).float()
        if any(factor > 1 for factor in self._pooling):
            x = nn.functional.avg_pool2d(x, self._pooling, ceil_mode=True)
        return x.flatten(1)

    def settle(self, plain: Tensor) -> None:
        """Takes the centre and the length from training rows, as a view without waves saw them before it settled."""
        self.centre = plain.mean(dim=0)
        self.length = (plain - self.centre).square().sum(dim=1).mean().sqrt().clamp(min=1e-6)

    def tensors(self) -> dict[str, Tensor]:
        return {"centre": self.centre, "length": self.length}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.centre, self.length = tensors["centre"], tensors["length"]

    def forward(self, unscaled: Tensor) -> Tensor:
        x = (self._flat(unscaled) - self.centre) / self.length
        if not self.waves:
            return x
        return torch.cat([x, torch.addmm(self.phases, x, self.frequencies).cos() * (2 / self.waves**0.5)], dim=1)


@lru_cache(maxsize=4)
def _waves(inputs: int, count: int) -> tuple[Tensor, Tensor]:
    """Files leave them out, since NumPy promises that RandomState's numbers never change."""
    rng = np.random.RandomState(0)
    frequencies, phases = rng.normal(0, _FREQUENCY, (inputs, count)), rng.uniform(0, math.tau, count)
    return torch.tensor(frequencies, dtype=torch.float32), torch.tensor(phases, dtype=torch.float32)


class Untrained(nn.Module):
    """A backbone that the site supplied itself, or a pretrained one, as it was before the federation trained it."""

    def __init__(self, schema: Schema, scaling: Scaling | None, shared: SharedModel) -> None:
        super().__init__()
        self.scaler, self._shared = Scaler(scaling, len(schema.input_shape)), shared
        self.backbone, self.width, self.rows_at_once = shared.backbone, shared.width, 32 if shared.pretrained else 128

    def tensors(self) -> dict[str, Tensor]:
        return {} if self._shared.pretrained else self._shared.tensors()

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self._shared.restore(tensors)

    def forward(self, unscaled: Tensor) -> Tensor:
        x = self.scaler(unscaled)
        features: Tensor = self.backbone(x.float() if self._shared.pretrained else x)
        return features.float().nan_to_num(0, 0, 0)


View = Inputs | Untrained
