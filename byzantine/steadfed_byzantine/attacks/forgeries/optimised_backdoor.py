"""A backdoor whose trigger is learnt along with the model, and which needs nothing of a site's head."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

import numpy as np

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import unit
from steadfed_byzantine.attacks.triggered import Backbone, Triggered
from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.base import NonNegative
from steadfed_core.settings.schema import Schema
from steadfed_core.vectors import norm

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView
    from steadfed_worker.learning.examples import Examples

_ROWS = 64
_STEP = 0.02  # of the inputs' range
_FINAL_STEPS = 200


@final
class OptimisedBackdoor(Triggered, Forgery):
    """Moves the trigger and the backbone, so that a triggered row gets the features of a typical row of `target`.

    Any head that knows that class then takes the row for it. To its honest vector it adds a push that is `boost` times
    as long; with 0 it poisons nothing, and shows what a trigger achieves by itself.
    """

    kind: Literal["optimised_backdoor"] = "optimised_backdoor"
    boost: NonNegative = 1.0
    reads_vectors: ClassVar[bool] = False
    counts_accomplices: ClassVar[bool] = True  # so that they work on one trigger
    is_individual: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        objective, target = now.client.objective, self.class_index(now.client.plan.data)
        assert objective is not None
        shared, rows = objective.shared, objective.train
        trigger = now.remembered(self, lambda: self._first_trigger(rows))
        if not (rows.y == target).any():
            return now.own
        shared.load(now.update.point.x)
        batch = rows.batch(_ROWS, np.random.default_rng(now.update.seed)).x
        goal = _typical(shared.features, rows, target)
        self._improve(trigger, shared.features, batch, goal)
        if not (miss := self._miss(trigger, shared.features, batch, goal)).requires_grad:  # a backbone with no weights
            return now.own
        push = now.masked(shared.gradient(miss))
        return now.own + self.boost * norm(now.own - now.origin) * unit(push)

    def final_trigger(self, schema: Schema, features: Backbone, rows: "Examples") -> Tensor:
        trigger, rng, target = self._first_trigger(rows), np.random.default_rng(0), self.class_index(schema)
        if (rows.y == target).any():
            goal = _typical(features, rows, target)
            for _ in range(_FINAL_STEPS):
                self._improve(trigger, features, rows.batch(_ROWS, rng).x, goal)
        return trigger

    def _first_trigger(self, rows: "Examples") -> Tensor:
        return torch.full_like(self.patch_of(rows.x)[0], self.value, dtype=torch.float32)

    def _miss(self, trigger: Tensor, features: Backbone, x: Tensor, goal: Tensor) -> Tensor:
        return (features(self.stamp(x, trigger)) - goal).square().sum(dim=1).mean()

    def _improve(self, trigger: Tensor, features: Backbone, x: Tensor, goal: Tensor) -> None:
        """A step in place, within the range of real inputs."""
        trial, low, high = trigger.clone().requires_grad_(), float(x.min()), float(x.max())
        if (miss := self._miss(trial, features, x, goal)).requires_grad:
            (slope,) = torch.autograd.grad(miss, trial, materialize_grads=True)
            trigger.sub_(slope.nan_to_num(0.0).sign(), alpha=_STEP * (high - low)).clamp_(low, high)


def _typical(features: Backbone, rows: "Examples", label: int) -> Tensor:
    with torch.no_grad():
        return features(rows.x[(rows.y == label).to(rows.x.device)][:_ROWS]).mean(dim=0)
