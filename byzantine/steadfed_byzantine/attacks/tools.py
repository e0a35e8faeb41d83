"""Arithmetic that several attacks share. Results are float64, so nothing overflows."""

from collections.abc import Callable, Sequence

from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import column_blocks

_STRENGTHS = (*(2.0**power for power in range(-3, 4)), 32.0, 1024.0)
_REFINEMENTS = 4
_COARSE_STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 1024.0)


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


def units(rows: Tensor) -> Tensor:
    return torch.nn.functional.normalize(rows, dim=1, eps=1e-300)


def strongest(harm: Callable[[float], float], signs: Sequence[int], *, coarse: bool = False) -> float:
    """The most harmful strength: a logarithmic grid, then steps that halve around the best. `coarse` only tries a few.

    Harm drops sharply where a defence starts to reject, so a line search from one point would stall.
    """
    sizes, refinements = (_COARSE_STRENGTHS, 0) if coarse else (_STRENGTHS, _REFINEMENTS)
    found = {sign * size: harm(sign * size) for size in sizes for sign in signs}
    for refinement in range(1, refinements + 1):
        best, factor = max(found, key=found.__getitem__), 2 ** (0.5**refinement)
        found |= {strength: harm(strength) for strength in (best / factor, best * factor)}
    return max(found, key=found.__getitem__)


def fixed_signs(like: Tensor) -> Tensor:
    """Random ±1, the same for every attacker in every round."""
    return (torch.randint(2, like.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1).to(like)
