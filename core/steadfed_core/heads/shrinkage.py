"""How far a site's head should depart from the common head, judged from the site's own rows.

The residuals of the common head are modelled as an offset, plus a linear function of the features,
plus noise. Each candidate pair of strengths, "none at all" among them, gives a ridge fit and has a
marginal likelihood. The result is the average of those fits, weighted by that likelihood and by a prior
that favours staying put. So three rows barely move the head, and hundreds that disagree move it freely.
"""

from functools import cache

from steadfed_core.deferred import Tensor, torch
from steadfed_core.models.linear import LinearMap

# The variance that the weights, or the offset, may explain, as a multiple of the noise's.
_WEIGHT_RATIOS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4)
_OFFSET_RATIOS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_PRIOR_DECAY = 0.7  # in log odds, for each step up either list
# The noise is believed to be this large, in variances of the target, as firmly as if one row had shown it.
_PRIOR_NOISE = 0.1


@cache
def _grid(device: "torch.device") -> tuple[Tensor, Tensor, Tensor]:
    weights, offsets = (torch.tensor(r, dtype=torch.float64, device=device) for r in (_WEIGHT_RATIOS, _OFFSET_RATIOS))
    steps = torch.arange(len(weights), device=device)[:, None] + torch.arange(len(offsets), device=device)
    return weights, offsets, -_PRIOR_DECAY * steps


def fit_departure(features: Tensor, residuals: Tensor, free_outputs: int) -> LinearMap:
    """One-hot residuals sum to about zero, so they have one free output fewer than they have columns."""
    z, r = features.double().nan_to_num(0, 0, 0), residuals.double()
    n, z_mean, r_mean = len(z), z.mean(dim=0), r.mean(dim=0)
    scale = (z.square().sum() / n).sqrt().clamp(min=1e-30)
    left, singular, right = torch.linalg.svd((z - z_mean) / scale, full_matrices=False)
    projected = left.T @ r
    weight_ratios, offset_ratios, log_prior = _grid(z.device)

    # The covariance over the noise's is 1 + a·s² along each singular direction, and 1 + b·n along the offset.
    along, across = 1 + weight_ratios[:, None] * singular.square(), 1 + offset_ratios * n
    explained = ((1 - 1 / along) @ projected.square().sum(dim=1))[:, None] + (
        1 - 1 / across
    ) * n * r_mean.square().sum()
    unexplained = (r.square().sum() - explained).clamp(min=0) + _PRIOR_NOISE
    log_volume = along.log().sum(dim=1)[:, None] + across.log()
    log_posterior = log_prior - free_outputs / 2 * (log_volume + (n + 1) * unexplained.log())
    posterior = log_posterior.flatten().softmax(dim=0).view_as(log_posterior)

    gain = posterior.sum(dim=1) @ (weight_ratios[:, None] * singular / along)
    weight = right.T @ (gain[:, None] * projected) / scale
    offset = posterior.sum(dim=0) @ (1 - 1 / across) * r_mean
    return LinearMap(weight.to(features.dtype), (offset - z_mean @ weight).to(features.dtype))
