"""One head for all sites."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.deferred import Tensor, torch
from steadfed_core.heads.base import Features, Head
from steadfed_core.heads.shrink import ShrinkHead
from steadfed_core.models.linear import LinearMap


@final
class SharedHead(Head):
    """Trained with the backbone. Nothing is private."""

    kind: Literal["shared"] = "shared"
    bias: bool = True

    has_common: ClassVar[bool] = True

    def common_layer(self, width: int, outputs: int) -> "torch.nn.Linear":
        return torch.nn.Linear(width, outputs, bias=self.bias)

    def fit_size(self, batch_size: int) -> int:
        return 0

    def fit(self, rows: Features, start: LinearMap | None) -> LinearMap:
        return rows.common()

    def loss(self, rows: Features, own: LinearMap | None) -> Tensor:
        assert rows.common_layer is not None
        return rows.problem.training_loss(rows.common_layer(rows.z), rows.y)

    def final(self, rows: Features, start: LinearMap | None, batch_size: int, rng: np.random.Generator) -> LinearMap:
        return rows.common()

    def for_newcomer(self) -> Head:
        return ShrinkHead()
