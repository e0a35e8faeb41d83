"""A private head by ridge regression."""

from typing import TYPE_CHECKING, Literal, final

import numpy as np

from steadfed_core.deferred import Tensor, torch
from steadfed_core.heads.base import Features, Head
from steadfed_core.models.linear import LinearMap
from steadfed_core.native.learning import ridge
from steadfed_core.settings.base import Count, NonNegative, SettingError

if TYPE_CHECKING:
    from steadfed_core.settings.model import Model


@final
class RidgeHead(Head):
    """Solved afresh in every round, in closed form."""

    kind: Literal["ridge"] = "ridge"
    bias: bool = True
    penalty: NonNegative = 0.05
    batch_size: Count | None = None

    def fit_size(self, batch_size: int) -> int:
        return self.batch_size or batch_size

    def fit(self, rows: Features, start: LinearMap | None) -> LinearMap:
        return fit_ridge(self, rows.z, rows.wanted)

    def final(self, rows: Features, start: LinearMap | None, batch_size: int, rng: np.random.Generator) -> LinearMap:
        return self.fit(rows, None)

    def penalty_of(self, fitted: LinearMap) -> float:
        return self.penalty * float(fitted.weight.double().square().sum())

    def check(self, model: "Model") -> None:
        if not model.loss.is_quadratic:
            raise SettingError(
                "model.loss",
                f"model.loss is {model.loss.kind}, but a ridge head has a closed form only for the squared loss.\n"
                "Set model.loss to squared, or model.head to {kind: shrink} or {kind: sgd}.",
            )
        super().check(model)


def fit_ridge(settings: RidgeHead, features: Tensor, wanted: Tensor) -> LinearMap:
    """Minimises the squared loss plus penalty·‖w‖², with a free intercept. Solved in float64."""
    if settings.penalty > 0 and (solved := ridge(features, wanted, settings.penalty, centred=settings.bias)):
        return LinearMap(*solved)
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
    return LinearMap(weight.to(features.dtype), (t_mean - z_mean @ weight).to(features.dtype))
