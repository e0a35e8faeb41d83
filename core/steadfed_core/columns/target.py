"""How a regression's target is to be learnt, chosen from the sites' summaries."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steadfed_core.columns.base import middle
from steadfed_core.columns.number import standard_moment
from steadfed_core.settings.base import Section

_HEAVY_SKEWNESS = 2.0  # that of an exponential distribution


class TargetSummary(Section):
    skewness: float
    has_negatives: bool

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> Self:
        return cls(skewness=standard_moment(values, 3), has_negatives=bool((values < 0).any()))


def target_power(sites: Sequence[TargetSummary]) -> float:
    """A long right tail is learnt as its square root. A logarithm would blow the model's errors up on the way back."""
    return 0.5 if middle(site.skewness for site in sites) > _HEAVY_SKEWNESS else 1.0


def target_min(sites: Sequence[TargetSummary]) -> float | None:
    """No vote: a floor would make the answers wrong at any site that has values below it."""
    return None if any(site.has_negatives for site in sites) else 0.0
