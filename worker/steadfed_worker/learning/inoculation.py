"""Against backdoors: a site looks for triggers that would mislead its head, and then fits the head to ignore them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steadfed_core.models.linear import LinearMap
from steadfed_core.problems import Problem
from steadfed_worker.learning.examples import Examples

_SEARCH_ROWS = 32
_CLASSES_AT_ONCE = 4
_STEPS = 15
_STEP = 0.125  # of the inputs' range
_MOVED = 0.03  # the share of an image's values that one step changes
_WANTED_ROWS = 2048  # a site with fewer gives each row several triggers


@dataclass(frozen=True)
class Inoculation:
    """A trigger is a sparse change to every image, here one for each class that the site has."""

    backbone: Callable[[Tensor], Tensor]
    problem: Problem
    train: Examples

    def rows(self, head: LinearMap, features: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The `features` of the training rows, as many of triggered ones, and the true classes of both."""
        train, sample = self.train, self.train.batch(_SEARCH_ROWS, rng).x.float()
        span = float(train.x.min()), float(train.x.max())
        groups = train.y.unique().split(_CLASSES_AT_ONCE)
        triggers = torch.cat([self._search(head, sample, targets, span) for targets in groups])
        copies, parts = max(1, min(len(triggers), _WANTED_ROWS // len(train))), []
        turns = torch.from_numpy(rng.permutation(len(train))).to(train.x.device)
        with torch.no_grad():
            for copy in range(copies):
                for piece in Examples(train.x, (turns + copy) % len(triggers)).pieces():
                    parts.append(
                        self.backbone(
                            (piece.x.to(triggers.device) + triggers[piece.y.to(triggers.device)]).clamp(*span)
                        )
                    )
        return torch.cat([features.repeat(copies, 1), *parts]), train.y.repeat(2 * copies)

    def _search(self, head: LinearMap, sample: Tensor, targets: Tensor, span: tuple[float, float]) -> Tensor:
        """Descends the loss of taking the sample for each target. A backdoor is the steepest way there."""
        triggers = sample.new_zeros(len(targets), *sample.shape[1:], requires_grad=True)
        moved, wanted = max(1, round(_MOVED * sample[0].numel())), targets.repeat_interleave(len(sample))
        for _ in range(_STEPS):
            scores = head(self.backbone((sample + triggers[:, None]).clamp(*span).flatten(0, 1)))
            if not (loss := self.problem.loss.mean(scores, wanted)).requires_grad:
                break
            slope = torch.autograd.grad(loss, triggers, materialize_grads=True)[0].flatten(1)
            steepest = slope.abs().topk(moved).values
            step = (slope * (slope.abs() >= steepest[:, -1:]) / steepest[:, :1]).nan_to_num(0, 0, 0)
            triggers.data.sub_(step.view_as(triggers), alpha=_STEP * (span[1] - span[0]))
        return triggers.detach()
