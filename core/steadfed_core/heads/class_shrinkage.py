"""`shrinkage` for cross-entropy: how far a site's log odds should depart from the common head's.

The departure is an offset plus a linear function of the features, with Gaussian priors on both. Around the present
scores the loss is nearly a weighted squared error, under which each pair of prior variances has a ridge fit and a
marginal likelihood (Laplace's approximation). One step goes toward the average of those fits, weighted by that
likelihood and by a prior that favours staying put. Further steps expand the loss again around the new scores.
"""

from functools import cache

from steadfed_core.deferred import Tensor, torch
from steadfed_core.models.linear import LinearMap
from steadfed_core.problems.losses import Loss

# The variance of the log odds that the weights, or the offset, may add.
_WEIGHT_VARIANCES = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3)
_OFFSET_VARIANCES = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_PRIOR_DECAY = 0.7  # in log odds, for each step up either list
# The expansion is trusted only so far: a step changes a typical row's scores by at most this.
_LONGEST_STEP = 1.0
_SETTLED = 1e-3
_LEAST_CURVATURE = 1e-4  # so that a sure but wrong row has a finite residual


@cache
def _grid(device: "torch.device") -> tuple[Tensor, Tensor]:
    return (
        torch.tensor(_WEIGHT_VARIANCES, dtype=torch.float64, device=device),
        torch.tensor(_OFFSET_VARIANCES, dtype=torch.float64, device=device),
    )


def fit_class_departure(features: Tensor, common: Tensor, wanted: Tensor, loss: Loss, steps: int) -> LinearMap:
    """`common` is the common head's scores for these rows, and `wanted` their targets."""
    z, common, wanted = features.double().nan_to_num(0, 0, 0), common.double().nan_to_num(0, 0, 0), wanted.double()
    scale = (z.square().sum() / len(z)).sqrt().clamp(min=1e-30)
    z = z / scale
    head = LinearMap(z.new_zeros(z.shape[1], common.shape[1]), z.new_zeros(common.shape[1]))
    moved, rate, last = torch.zeros_like(common), 1.0, None
    for remaining in reversed(range(steps)):
        goal = _averaged_fit(z, moved, loss.slope(common + moved, wanted), loss.curvature(common + moved))
        change = goal(z) - moved
        length = change.square().sum(dim=1).mean().sqrt()
        if last is not None and float((change * last).sum()) < 0:
            rate /= 2  # it overshot
        share, last = (_LONGEST_STEP / length).clamp(max=rate), change
        head, moved = (
            LinearMap(head.weight.lerp(goal.weight, share), head.bias.lerp(goal.bias, share)),
            moved + share * change,
        )
        if remaining and float(length) * rate < _SETTLED:
            break
    return LinearMap((head.weight / scale).to(features.dtype), head.bias.to(features.dtype))


def _averaged_fit(z: Tensor, moved: Tensor, slope: Tensor, curvature: Tensor) -> LinearMap:
    """The posterior mean under the loss's expansion at a departure of `moved`.

    The curvature is taken as a row's times an output's, so that one decomposition serves all outputs. That is exact
    for two classes. With more it shifts the weights of the fits, but each still ends where its own slope is zero.
    """
    outputs = slope.shape[1]
    by_row = curvature.mean(dim=1).clamp(min=_LEAST_CURVATURE)
    by_output = (curvature.mean(dim=0) / by_row.mean()).clamp(min=_LEAST_CURVATURE)
    pull = by_row[:, None] * by_output * moved - slope
    centre = by_row @ z / by_row.sum()
    centred = z - centre
    squares, directions = _spectrum(centred * by_row.sqrt()[:, None])
    projected, total = directions.T @ (centred.T @ pull), pull.sum(dim=0)
    # Softmax ignores a shift of all scores, so it has one free output fewer than it has columns.
    free, (weights, offsets) = max(1, outputs - 1) / outputs, _grid(z.device)
    weight = directions @ _posterior_mean(projected, squares[:, None] * by_output, weights, free)
    offset = _posterior_mean(total[None], by_row.sum() * by_output[None], offsets, free)[0]
    return LinearMap(weight, offset - centre @ weight)


def _spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The squared singular values and the right singular vectors, from the smaller Gram matrix."""
    if len(rows) >= rows.shape[1]:
        squares, directions = torch.linalg.eigh(rows.T @ rows)
        return squares.clamp(min=0), directions
    squares, left = torch.linalg.eigh(rows @ rows.T)
    squares = squares.clamp(min=0)
    return squares, rows.T @ left * torch.where(squares > 1e-12 * squares[-1], squares.rsqrt(), 0.0)


def _posterior_mean(pull: Tensor, curvature: Tensor, variances: Tensor, free: float) -> Tensor:
    """Of independent coefficients with that pull and curvature, which share one of the prior `variances`."""
    spread = 1 + variances[:, None, None] * curvature
    gain = variances[:, None, None] / spread
    evidence = (gain * pull.square() - free * spread.log()).sum(dim=(1, 2)) / 2
    posterior = (evidence - _PRIOR_DECAY * torch.arange(len(variances), device=pull.device)).softmax(dim=0)
    return (posterior[:, None, None] * gain).sum(dim=0) * pull
