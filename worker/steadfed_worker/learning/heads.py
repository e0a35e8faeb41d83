"""Private linear heads. A head never leaves its site."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.model import Loss, RidgeHead, SgdHead
from steadfed_worker.learning import losses

_REFIT_EPOCHS = 10
_REFIT_MIN_STEPS = 200


@dataclass(frozen=True)
class Head:
    weight: Tensor  # (features, outputs)
    bias: Tensor

    @classmethod
    def zero(cls, width: int, outputs: int, device: torch.device) -> "Head":
        return cls(torch.zeros(width, outputs, device=device), torch.zeros(outputs, device=device))

    @classmethod
    def common(cls, shared: SharedModel) -> "Head":
        """A copy of the network's common head; zero if it has none."""
        layer, zero = shared.common, cls.zero(shared.width, shared.outputs, shared.device)
        if layer is None:
            return zero
        bias: Tensor | None = layer.bias
        return cls(layer.weight.detach().T.contiguous().clone(), zero.bias if bias is None else bias.detach().clone())

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)


def fit_ridge(settings: RidgeHead, features: Tensor, wanted: Tensor) -> Head:
    """Minimises the squared loss plus penalty·‖w‖², with a free intercept. Solved in float64."""
    z, t = features.double(), wanted.double()
    z_mean, t_mean = (z.mean(dim=0), t.mean(dim=0)) if settings.bias else (z[0] * 0, t[0] * 0)
    z, t = z - z_mean, t - t_mean
    n, width = z.shape
    gram = z @ z.T if n < width else z.T @ z
    gram.diagonal().add_(settings.penalty * n)
    right = t if n < width else z.T @ t
    if settings.penalty > 0:
        solution = torch.linalg.solve_ex(gram, right).result
    else:
        solution = torch.linalg.pinv(gram.nan_to_num(0, 0, 0), rtol=1e-12, hermitian=True) @ right
    weight = z.T @ solution if n < width else solution
    return Head(weight.to(features.dtype), (t_mean - z_mean @ weight).to(features.dtype))


def fit_sgd(settings: SgdHead, loss: Loss, start: Head, features: Tensor, wanted: Tensor) -> Head:
    head = start
    if len(features) > features.shape[1]:
        for _ in range(settings.steps):
            head = _step(settings, loss, head, features, wanted)
        return head
    # With few rows it is cheaper to step their scores, and to move the head once by the summed slopes.
    coupling = (features @ features.T + settings.bias) * (-settings.lr / len(features))
    scores, total = head(features), torch.zeros_like(wanted)
    for _ in range(settings.steps):
        slope = losses.slope(loss, scores, wanted)
        total.add_(slope)
        scores.addmm_(coupling, slope)
    return _moved(settings, head, features, total)


def refit_sgd(
    settings: SgdHead,
    loss: Loss,
    start: Head,
    features: Tensor,
    wanted: Tensor,
    batch_size: int,
    rng: np.random.Generator,
) -> Head:
    """Whole passes over all of a site's rows, from where the head was."""
    head, batches = start, -(-len(features) // batch_size)
    for _ in range(max(_REFIT_EPOCHS, -(-_REFIT_MIN_STEPS // batches))):
        for rows in torch.from_numpy(rng.permutation(len(features))).to(features.device).tensor_split(batches):
            head = _step(settings, loss, head, features[rows], wanted[rows])
    return head


def _step(settings: SgdHead, loss: Loss, head: Head, features: Tensor, wanted: Tensor) -> Head:
    return _moved(settings, head, features, losses.slope(loss, head(features), wanted))


def _moved(settings: SgdHead, head: Head, features: Tensor, slope: Tensor) -> Head:
    rate = settings.lr / len(features)
    bias = torch.sub(head.bias, slope.sum(dim=0), alpha=rate) if settings.bias else head.bias
    return Head(torch.addmm(head.weight, features.T, slope, alpha=-rate), bias)
