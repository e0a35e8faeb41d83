"""A common head, and each site's departure from it."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.deferred import Tensor, torch
from steadfed_core.heads.base import Features, Head
from steadfed_core.heads.class_shrinkage import fit_class_departure
from steadfed_core.heads.shrinkage import fit_departure
from steadfed_core.models.linear import LinearMap
from steadfed_core.settings.base import Count

_FINAL_STEPS = 30  # at most, under cross-entropy; a round takes one


@final
class ShrinkHead(Head):
    """A site departs from the common head as far as its own rows justify. It has no strength to tune."""

    kind: Literal["shrink"] = "shrink"
    batch_size: Count | None = None

    has_common: ClassVar[bool] = True

    def common_layer(self, width: int, outputs: int) -> "torch.nn.Linear":
        layer = torch.nn.Linear(width, outputs)
        for parameter in layer.parameters():
            torch.nn.init.zeros_(parameter)  # heads shrink toward it, so it must not start as noise
        return layer

    def fit_size(self, batch_size: int) -> int:
        return self.batch_size or batch_size

    def fit(self, rows: Features, start: LinearMap | None) -> LinearMap:
        return self._departure(rows, 1)

    def _departure(self, rows: Features, steps: int) -> LinearMap:
        common, loss = rows.common()(rows.z), rows.problem.loss
        if loss.is_quadratic:
            return fit_departure(rows.z, rows.wanted - common, max(1, rows.problem.outputs - 1))
        return fit_class_departure(rows.z, common, rows.wanted, loss, steps)

    def loss(self, rows: Features, own: LinearMap | None) -> Tensor:
        """Half is the common head's own, so that it stays fit for a site with no rows."""
        assert rows.common_layer is not None
        assert own is not None
        scores, mean = rows.common_layer(rows.z), rows.problem.training_loss
        return (mean(scores, rows.y) + mean(scores + own(rows.z), rows.y)) / 2

    def final(self, rows: Features, start: LinearMap | None, batch_size: int, rng: np.random.Generator) -> LinearMap:
        return rows.common() + self._departure(rows, _FINAL_STEPS)
