"""The attacks, as functions of what an attacker can see. Vectors are float64, so nothing overflows."""

from statistics import NormalDist

from torch import Tensor


def alie(honest: Tensor, z: float) -> Tensor:
    """μ + z·σ, with the population deviation. Source: Baruch, Baruch and Goldberg, NeurIPS 2019."""
    mean = honest.mean(dim=0)
    return mean + z * (honest - mean).square_().mean(dim=0).sqrt_()


def alie_quantile(n: int, f: int) -> float:
    """The original attack's z for f attackers among n. Capped, since a majority makes it infinite."""
    supporters = n // 2 + 1 - f
    share = (n - f - supporters) / (n - f) if n > f else 1.0
    return NormalDist().inv_cdf(min(max(share, 0.01), 0.99))


def ipm(honest: Tensor, scale: float) -> Tensor:
    """−scale·μ. Source: Xie, Koyejo and Gupta, UAI 2019."""
    return -scale * honest.mean(dim=0)


def shift_back(x: Tensor, start: Tensor, lr: float, g: Tensor | None) -> Tensor:
    """What makes the next step return to `start`: as a gradient, or given `g`, as a difference.

    Source: Malinovsky, Richtárik, Horváth and Gorbunov, NeurIPS 2024.
    """
    gradient = (x.double() - start) / lr
    return gradient if g is None else gradient - g
