"""Adam at the coordinator.

Sources: Kingma and Ba, ICLR 2015; as a server's optimiser, Reddi et al., ICLR 2021.
"""

from typing import Literal, final

from pydantic import Field

from steadfed_core.chains import Tensors
from steadfed_core.deferred import Tensor, torch
from steadfed_core.optimizers.base import Optimizer
from steadfed_core.settings.base import Positive


@final
class Adam(Optimizer):
    """Divides a running mean of the aggregates by their running size, so each coordinate moves by about `lr`.

    Each coordinate counts its own steps, since under a shared mask a round reaches only some of them.
    """

    kind: Literal["adam"] = "adam"
    # Nearer to 1, float32 cannot correct their bias.
    beta1: float = Field(default=0.9, ge=0, le=0.99999)
    beta2: float = Field(default=0.999, ge=0, le=0.99999)
    epsilon: Positive = Field(default=1e-8, ge=1e-30)

    def start(self, like: Tensor) -> Tensors:
        return {name: torch.zeros_like(like) for name in ("mean", "square", "steps")}

    def apply(self, vector: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        mean = state["mean"].lerp(vector, 1 - self.beta1)
        square = state["square"].lerp(vector.square(), 1 - self.beta2)
        steps = state["steps"] + 1
        size = (square / (1 - self.beta2**steps)).sqrt_().add_(self.epsilon)
        return (mean / (1 - self.beta1**steps)).div_(size), {"mean": mean, "square": square, "steps": steps}
