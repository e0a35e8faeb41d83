"""PoisonedFL. Source: Xie, Fang and Gong, CVPR 2025."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import fixed_signs, unit
from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.base import Count, Positive

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView

_BEYOND_CHANCE = NormalDist().inv_cdf(0.99)
_RETREAT = 0.7
_LEAST_SCALE = 0.5


@dataclass
class _Campaign:
    """`step` and `sent` hold each coordinate's latest, since a shared mask moves only a few in a round."""

    scale: float
    signs: Tensor
    step: Tensor
    sent: Tensor
    seen: tuple[int, Tensor]  # a version and its model
    tested: tuple[int, Tensor]


@final
class PoisonedFl(Forgery):
    """The same random signs in every round, `scale` times as long as the model's last step. It needs no honest vector.

    If the model has not drifted along those signs after `patience` rounds, it takes itself to be filtered out, and
    lowers its scale.
    """

    kind: Literal["poisoned_fl"] = "poisoned_fl"
    scale: Positive = 8.0
    patience: Count = 50
    reads_vectors: ClassVar[bool] = False
    counts_accomplices: ClassVar[bool] = True  # so that they pool the models that they have seen

    def forge(self, now: "RoundView") -> Tensor:
        x, version = now.update.point.x.clone(), now.update.task.model.version
        zero, here = torch.zeros_like(x).double(), (version, x)
        past = now.remembered(self, lambda: _Campaign(self.scale, fixed_signs(x), zero, zero.clone(), here, here))
        if version > past.seen[0]:
            step = now.client.plan.method.direction_between(past.seen[1], x, version - past.seen[0])
            past.step, past.seen = torch.where(step != 0, step, past.step), here
        if version >= past.tested[0] + self.patience:
            if not _has_drifted(past.tested[1] - x, past.signs):
                past.scale = min(past.scale, max(_LEAST_SCALE, _RETREAT * past.scale))
            past.tested = here
        where = now.masked(torch.arange(len(x), device=x.device))
        step = past.step[where] if past.step[where].any() else now.own
        # An optimiser or a schedule changes a step's length, so then only its own vector shows a reply's.
        length = float((step if now.client.plan.method.steps_along_g else now.own).norm())
        sizes = unit((step - length * unit(past.sent[where])).abs()) if past.sent[where].any() else unit(step.abs())
        past.sent[where] = forged = past.scale * length * past.signs[where] * sizes
        return forged


def _has_drifted(descent: Tensor, signs: Tensor) -> bool:
    """Whether more coordinates moved as it wanted than chance explains: a sign test, in the normal approximation."""
    votes = descent.sign() * signs
    return float(votes.sum()) > _BEYOND_CHANCE * math.sqrt(int(votes.count_nonzero()))
