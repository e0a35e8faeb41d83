"""Each site sends a running average of its gradients.

Sources: Toso, Anderson, Pinot and Gupta, equation 1; with `clip`, Malinovsky, Richtárik, Horváth and Gorbunov,
NeurIPS 2024, equation 10.
"""

import math
import statistics
from typing import Literal, final

from pydantic import Field

from steadfed_core.chains import Chain, NormLimit, Tensors
from steadfed_core.compressors import Compressor
from steadfed_core.deferred import Tensor
from steadfed_core.methods.base import Method
from steadfed_core.methods.values import ROSTER_LENGTH, Lengths, Numbers, Objective, Point, RoundKind, State
from steadfed_core.settings.base import Count, Positive
from steadfed_core.vectors import descend, norm

_NORM_WINDOW = 9  # rounds whose norms set the radius under compression


@final
class Momentum(Method):
    """A site sends m ← β·m + (1 − β)·gradient, and the coordinator steps along the defended momenta."""

    kind: Literal["momentum"] = "momentum"
    beta: float = Field(default=0.9, ge=0, lt=1)
    update_norm: Positive | None = None
    local_steps: Count = 1
    local_lr: Positive | None = None

    def reply(self, kind: RoundKind, point: Point, objective: Objective, memory: Tensors) -> tuple[Tensor, Tensors]:
        # The displacement of the local steps over their rate is the sum of their gradients.
        total = objective.gradient(point.x, objective.batch())
        for _ in range(self.local_steps - 1):
            total += objective.gradient(descend(point.x, total, self.local_lr or self.lr), objective.batch())
        momentum = total.mul_(1 - self.beta)
        if "momentum" in memory:
            momentum.add_(memory["momentum"], alpha=self.beta)
        return momentum, {"momentum": momentum}

    def outgoing(self) -> Chain:
        return {} if self.update_norm is None else {"limit": NormLimit(self.update_norm)}

    def is_centred(self, compressor: Compressor) -> bool:
        return compressor.is_lossless

    def radius(self, state: State, compressor: Compressor) -> float | None:
        if self.clip is None:
            return None
        typical: float | None = state.numbers.get(ROSTER_LENGTH)
        if self.is_centred(compressor):
            return self.clip * min(norm(state.g), typical or math.inf)
        return self.clip * (typical or statistics.median_low(state.numbers.get("recent_norms") or [0.0]))

    def remember(self, numbers: Numbers, seen: Lengths) -> Numbers:
        if seen.kind is RoundKind.OPENING:
            return {"recent_norms": [seen.replies * seen.stretch]}
        return {"recent_norms": [*numbers.get("recent_norms", ()), seen.replies][-_NORM_WINDOW:]}
