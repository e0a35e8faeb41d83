"""Cosine decay. Source: Loshchilov and Hutter, ICLR 2017."""

import math
from typing import Literal, final

from pydantic import Field

from steadfed_core.schedules.base import Schedule, When


@final
class Cosine(Schedule):
    """Rises in a line for `warmup` rounds, and then falls along half a cosine toward zero at the end."""

    kind: Literal["cosine"] = "cosine"
    warmup: int = Field(default=0, ge=0, lt=2**31)

    def factor(self, when: When) -> float:
        if when.round <= self.warmup:
            return when.round / self.warmup
        return (1 + math.cos(math.pi * (when.round - 1 - self.warmup) / (when.rounds - self.warmup))) / 2
