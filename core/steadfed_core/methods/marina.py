"""Byz-VR-MARINA-PP: now and then a full gradient from everyone, and in between clipped corrections from a few.

Source: Malinovsky, Richtárik, Horváth and Gorbunov, NeurIPS 2024, Algorithm 1.
"""

import math
from typing import TYPE_CHECKING, ClassVar, Literal, final

from pydantic import Field

from steadfed_core.chains import Tensors
from steadfed_core.compressors import Compressor
from steadfed_core.defences.pre import PreAggregator
from steadfed_core.defences.pre.equalize import Equalize
from steadfed_core.defences.pre.nnm import Nnm
from steadfed_core.deferred import Tensor
from steadfed_core.methods.base import Method
from steadfed_core.methods.values import Lengths, Numbers, Objective, Point, RoundKind, State
from steadfed_core.settings.base import Count
from steadfed_core.settings.defence import unfit_over_roster
from steadfed_core.vectors import norm

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation


@final
class Marina(Method):
    """With chance `p` a round renews `g`. Otherwise sites send how their gradient changed in the last step."""

    kind: Literal["marina"] = "marina"
    p: float = Field(gt=0, le=1)
    cap_radius: bool = True
    plus: bool = False
    full_batch_size: Count | None = None

    kinds: ClassVar[tuple[RoundKind, ...]] = (RoundKind.OPENING, RoundKind.FULL, RoundKind.DIFFERENCE)
    looks_back: ClassVar[bool] = True

    def reply(self, kind: RoundKind, point: Point, objective: Objective, memory: Tensors) -> tuple[Tensor, Tensors]:
        if kind.is_full:
            return objective.gradient(point.x, objective.large_batch(self.full_batch_size)), {}
        assert point.previous is not None
        batch = objective.batch()
        before = objective.gradient(point.previous, batch, keep=False)
        return objective.gradient(point.x, batch).sub_(before), {}

    def next_round(self, state: State, compressor: Compressor, coin: float) -> RoundKind:
        return RoundKind.OPENING if state.steps == 0 else RoundKind.FULL if coin < self.p else RoundKind.DIFFERENCE

    def radius(self, state: State, compressor: Compressor) -> float | None:
        if self.clip is None:
            return None
        # The paper's radius follows ‖g‖, which each bad cohort can grow by a factor of 1 + clip.
        cap: float = state.numbers.get("full_norm", math.inf) if self.cap_radius else math.inf
        return self.clip * min(norm(state.g), cap)

    def remember(self, numbers: Numbers, seen: Lengths) -> Numbers:
        return {"full_norm": seen.aggregate} if seen.kind.is_full else numbers

    @property
    def defends_usual_rounds(self) -> bool:
        return not self.plus

    def full_round_steps(self, pre: list[PreAggregator], f: int) -> list[PreAggregator]:
        # Between full rounds clipping only lets g be corrected, so forged short vectors there would stall it.
        stalls = self.clip is not None and f and Nnm() in pre and Equalize() not in pre
        return [Equalize(), *pre] if stalls else pre

    def check(self, federation: "Federation") -> None:
        if federation.defence.over == "roster":
            raise unfit_over_roster("marina has no momenta", "Set method.kind to momentum")
