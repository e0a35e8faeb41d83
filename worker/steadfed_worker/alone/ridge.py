"""Ridge regression at many penalties, each with its leave-one-out scores, from one decomposition.

Source: Rifkin and Lippert, Notes on Regularized Least Squares, 2007.
"""

from functools import cached_property

import torch
from torch import Tensor

from steadfed_core.models.linear import LinearMap


class RidgePath:
    """A `penalty` multiplies ‖w‖² beside the sum of squared errors. The intercept is free."""

    def __init__(self, features: Tensor, wanted: Tensor) -> None:
        self._centre, self._mean = features.mean(dim=0), wanted.mean(dim=0)
        self._z, self._wanted = z, _ = features - self._centre, wanted
        is_wide = len(z) <= z.shape[1]
        squares, vectors = torch.linalg.eigh((z @ z.T if is_wide else z.T @ z).double())
        kept = squares > 10 * torch.finfo(z.dtype).eps * squares[-1]
        self._squares, vectors = squares[kept].to(z.dtype), vectors[:, kept].to(z.dtype)
        self._left: Tensor = vectors if is_wide else z @ (vectors * self._squares.rsqrt())
        self._projected = self._left.T @ (wanted - self._mean)

    def fit(self, penalty: float) -> LinearMap:
        weight = self._z.T @ (self._left @ (self._projected / (self._squares + penalty)[:, None]))
        return LinearMap(weight, self._mean - self._centre @ weight)

    def left_out(self, penalty: float) -> Tensor:
        """Each row's scores under the fit to all the others. A lone row gets its own target."""
        gain = self._squares / (self._squares + penalty)
        residuals = self._wanted - self._mean - self._left @ (gain[:, None] * self._projected)
        freedom = 1 - 1 / len(residuals) - self._leverages @ gain
        scores: Tensor = self._wanted - residuals / freedom.clamp(min=1e-6)[:, None]
        return scores

    @cached_property
    def _leverages(self) -> Tensor:
        return self._left.square()
