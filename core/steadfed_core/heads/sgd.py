"""A private head by gradient descent."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.deferred import Tensor, torch
from steadfed_core.heads.base import Features, Head
from steadfed_core.models.linear import LinearMap
from steadfed_core.settings.base import Count, Positive

_REFIT_EPOCHS = 10
_REFIT_MIN_STEPS = 200


@final
class SgdHead(Head):
    """Takes a few steps in every round, from where it was. It works with any loss."""

    kind: Literal["sgd"] = "sgd"
    bias: bool = True
    lr: Positive = 0.01
    steps: Count = 10
    batch_size: Count | None = None

    is_carried: ClassVar[bool] = True

    def fit_size(self, batch_size: int) -> int:
        return self.batch_size or batch_size

    def fit(self, rows: Features, start: LinearMap | None) -> LinearMap:
        head, features, wanted, loss = start or rows.common(), rows.z, rows.wanted, rows.problem.loss
        if len(features) > features.shape[1]:
            for _ in range(self.steps):
                head = self._moved(head, features, loss.slope(head(features), wanted))
            return head
        # With few rows it is cheaper to step their scores, and to move the head once by the summed slopes.
        coupling = (features @ features.T + self.bias) * (-self.lr / len(features))
        scores, total = head(features), torch.zeros_like(wanted)
        for _ in range(self.steps):
            slope = loss.slope(scores, wanted)
            total.add_(slope)
            scores.addmm_(coupling, slope)
        return self._moved(head, features, total)

    def final(self, rows: Features, start: LinearMap | None, batch_size: int, rng: np.random.Generator) -> LinearMap:
        """Whole passes over the rows, from where the head was."""
        head, wanted, batches = start or rows.common(), rows.wanted, -(-len(rows.z) // self.fit_size(batch_size))
        for _ in range(max(_REFIT_EPOCHS, -(-_REFIT_MIN_STEPS // batches))):
            for some in torch.from_numpy(rng.permutation(len(rows.z))).to(rows.z.device).tensor_split(batches):
                features = rows.z[some]
                head = self._moved(head, features, rows.problem.loss.slope(head(features), wanted[some]))
        return head

    def _moved(self, head: LinearMap, features: Tensor, slope: Tensor) -> LinearMap:
        rate = self.lr / len(features)
        bias = torch.sub(head.bias, slope.sum(dim=0), alpha=rate) if self.bias else head.bias
        return LinearMap(torch.addmm(head.weight, features.T, slope, alpha=-rate), bias)
