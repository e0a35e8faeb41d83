"""A federated model's estimates, mixed with those of the model that the site trained alone."""

import torch
from torch import Tensor, nn

from steadfed_worker.alone.model import Alone

_WEIGHTS = 101
_PRIOR_ODDS = 3.0  # in logs, for the federated model by itself against the other by itself
_STEP = 0.05


class Blend(nn.Module):
    """`weight` is the federated model's share. It can move an estimate by at most `reach`, and not at all by a NaN."""

    def __init__(self, alone: Alone, weight: float, reach: float) -> None:
        super().__init__()
        self.alone, self.weight, self.reach = alone, weight, reach

    def forward(self, federated: Tensor, alone: Tensor) -> Tensor:
        return alone + self.weight * departure(federated, alone, self.reach)


def departure(federated: Tensor, alone: Tensor, reach: float) -> Tensor:
    return (federated.double().reshape(alone.shape) - alone).nan_to_num(0.0, 0.0, 0.0).clamp(-reach, reach)


def choose_weight(federated: Tensor, alone: Tensor, exact: Tensor, reach: float) -> float:
    """From both models' estimates for rows that neither has seen: the weight's posterior mean under squared error.

    So a few rows shift it only if they are clear, and many rows decide it. A model with a NaN gets none.
    """
    if not federated.isfinite().all():
        return 0.0
    weights = torch.linspace(0, 1, _WEIGHTS, dtype=torch.float64, device=alone.device)
    step, miss = departure(federated, alone, reach), exact - alone
    errors = miss.square().sum() - 2 * weights * (step * miss).sum() + weights.square() * step.square().sum()
    observations = len(exact) * max(1, exact.shape[1] - 1) ** 0.5  # the classes' errors are partly alike
    evidence = -observations / 2 * errors.clamp(min=1e-300).log()
    mean = float((evidence + _PRIOR_ODDS * weights).softmax(dim=0) @ weights)
    return round(round(mean / _STEP) * _STEP, 2)
