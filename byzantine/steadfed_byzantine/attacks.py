"""The attacks, as formulas of what an attacker can see. Results are float64, so nothing overflows."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules import krum_scores
from steadfed_core.vectors import column_blocks, row_norms

_STRENGTHS = (*(2.0**power for power in range(-3, 4)), 32.0, 1024.0)
_REFINEMENTS = 4


def moments(honest: Tensor) -> tuple[Tensor, Tensor]:
    """Per coordinate, μ and the population's σ."""
    means, deviations = [], []
    for columns in column_blocks(honest):
        block = honest[:, columns].double()
        means.append(block.mean(dim=0))
        deviations.append((block - means[-1]).square_().mean(dim=0).sqrt_())
    return torch.cat(means), torch.cat(deviations)


def unit(vector: Tensor) -> Tensor:
    length = float(vector.double().norm())
    return vector.double() / (length or 1.0)


def alie(mean: Tensor, deviation: Tensor, z: float) -> Tensor:
    """Source: Baruch, Baruch and Goldberg, NeurIPS 2019."""
    return mean + z * deviation


def alie_quantile(n: int, f: int) -> float:
    """The original attack's z for f attackers among n. Capped, since a majority makes it infinite."""
    supporters = n // 2 + 1 - f
    share = (n - f - supporters) / (n - f) if n > f else 1.0
    return NormalDist().inv_cdf(min(max(share, 0.01), 0.99))


def ipm(mean: Tensor, scale: float) -> Tensor:
    """Source: Xie, Koyejo and Gupta, UAI 2019."""
    return -scale * mean


def shift_back(x: Tensor, start: Tensor, lr: float, g: Tensor | None) -> Tensor:
    """What makes the next step return to `start`: as a gradient, or given `g`, as a difference.

    Source: Malinovsky, Richtárik, Horváth and Gorbunov, NeurIPS 2024.
    """
    gradient = (x.double() - start) / lr
    return gradient if g is None else gradient - g


def min_max(honest: Tensor, mean: Tensor, direction: Tensor) -> Tensor:
    """μ − γp, as far as it can go while no honest vector is farther from it than the honest diameter.

    Each vector bounds γ by a quadratic. Source, as for `min_sum`: Shejwalkar and Houmansadr, NDSS 2021.
    """
    p, offsets = unit(direction), mean - honest
    along, slack = offsets @ p, float(PointSet.of(honest).squared_distances().max()) - offsets.square().sum(dim=1)
    return mean - (along + (along.square() + slack).clamp(min=0).sqrt()).min() * p


def min_sum(honest: Tensor, mean: Tensor, direction: Tensor) -> Tensor:
    """The same, while its summed squared distances stay within the largest honest sum."""
    return mean - row_norms(honest, mean.to(honest.dtype)).max() * unit(direction)


def fang_trim(honest: Tensor, mean: Tensor, draws: Tensor) -> Tensor:
    """Just outside the honest range, against the sign of μ, by a factor of up to 2. `draws` are in [0, 1).

    Source, as for `fang_krum`: Fang, Cao, Jia and Gong, USENIX Security 2020.
    """
    edge = torch.where(mean > 0, honest.amin(dim=0), honest.amax(dim=0)).double()
    outward = torch.where((mean > 0) == (edge > 0), edge / 2, edge * 2)
    return edge + draws * (outward - edge)


def fang_krum(honest: Tensor, mean: Tensor, copies: int, f: int) -> Tensor:
    """−λ·sign(μ). λ is halved from the largest honest entry until Krum would pick it, or 17 times."""
    h, signs = len(honest), -mean.sign()
    distances = np.zeros((h + copies, h + copies))
    distances[:h, :h] = PointSet.of(honest).squared_distances()
    for halvings in range(18):
        forged = signs * math.ldexp(float(honest.abs().max()), -halvings)
        distances[:h, h:] = row_norms(honest, forged.to(honest.dtype)).square().cpu().numpy()[:, None]
        distances[h:, :h] = distances[:h, h:].T
        if krum_scores(distances, min(f, (len(distances) - 1) // 2)).argmin() >= h:
            break
    return forged


def rop(heading: Tensor, mean: Tensor, length: float, angle: float) -> Tensor:
    """A step of `length`, at `angle` degrees to where training is heading, to add to the clipping's centre.

    Source: Özfatura, Özfatura, Küpçü and Gündüz, IEEE TIFS 2024.
    """
    reference = unit(0.9 * heading + 0.1 * mean)
    across = unit(1 - reference.sum() * reference)
    return length * (across * math.sin(math.radians(angle)) + reference * math.cos(math.radians(angle)))


def eccentricities(honest: Tensor) -> list[float]:
    """Where each vector lies along their top principal direction, with the farthest at +1.

    Source: Karimireddy, He and Jaggi, ICLR 2022, who find the direction by power iteration.
    """
    centred = honest.double() - honest.double().mean(dim=0)
    scores = np.linalg.eigh((centred @ centred.T).cpu().numpy()).eigenvectors[:, -1]
    return [float(score) for score in scores / scores[np.abs(scores).argmax()]]


def strongest(harm: Callable[[float], float], signs: Sequence[int]) -> float:
    """The most harmful strength: a logarithmic grid, then steps that halve around the best.

    Harm drops sharply where a defence starts to reject, so a line search from one point would stall.
    """
    found = {sign * size: harm(sign * size) for size in _STRENGTHS for sign in signs}
    for refinement in range(1, _REFINEMENTS + 1):
        best, factor = max(found, key=found.__getitem__), 2 ** (0.5**refinement)
        found |= {strength: harm(strength) for strength in (best / factor, best * factor)}
    return max(found, key=found.__getitem__)
