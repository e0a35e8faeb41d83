"""`scaled_inputs` as a module, so that it can be exported."""

import torch
from torch import Tensor, nn

from steadfed_core.scaling import input_limits
from steadfed_core.settings.schema import Scaling


class Scaler(nn.Module):
    """It works in float64, whatever it is given. `axes` is how many an example has."""

    mean: Tensor
    deviation: Tensor
    limit: Tensor

    def __init__(self, scaling: Scaling | None, axes: int) -> None:
        super().__init__()
        self.scaling = scaling
        for name, values in {
            "mean": scaling.mean if scaling else [0],
            "deviation": scaling.deviation if scaling else [1],
            "limit": input_limits(scaling),
        }.items():
            shaped = torch.tensor(values, dtype=torch.float64).view(-1, *[1] * (axes - 1))
            self.register_buffer(name, shaped, persistent=False)

    def forward(self, unscaled: Tensor) -> Tensor:
        x = ((unscaled - self.mean) / self.deviation).nan_to_num(0.0)
        return x if self.scaling is None else x.clamp(-self.limit, self.limit)
