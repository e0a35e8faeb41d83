"""The safety net: a site keeps the federated model only as far as rows that neither has seen favour it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.federation import Plan
from steadfed_worker.alone.blend import Blend, choose_weight
from steadfed_worker.alone.training import Trained, exact_estimates, train_alone
from steadfed_worker.data import splitting
from steadfed_worker.data.rows import Rows
from steadfed_worker.inference.site_model import SiteModel, on_estimates

_HELD_OUT = 0.15
_MOST_HELD_OUT = 200


def held_out(train: Rows, plan: Plan) -> NDArray[np.bool_]:
    """The training rows that judge. They enter no gradient, or a coordinator could have its model learn them."""
    if plan.privacy is not None:
        return splitting.below(splitting.marks_of(train, "safety net"), _HELD_OUT)
    return splitting.set_aside(train, min(_HELD_OUT, _MOST_HELD_OUT / len(train)), "safety net")


@dataclass(frozen=True)
class Net:
    """Training alone on `rows`, and its blends. `untrained` gives the site's own backbone, if it has one."""

    rows: Rows
    plan: Plan
    shared: SharedModel
    untrained: Callable[[], SharedModel | None]

    @cached_property
    def _trained(self) -> Trained:
        return train_alone(self.rows, self.plan.problem, self.shared.device, self.untrained())

    @property
    def _reach(self) -> float:
        return 1.0 if self.plan.data.classes else float(np.ptp(self.rows.y))

    @cached_property
    def alone(self) -> SiteModel:
        no_head = LinearMap.zero(self.shared.width, self.shared.outputs, self.shared.device)
        return self.blended(SiteModel(self.plan, self.shared, no_head), 0.0)

    def weigh(self, federated: Tensor, judges: slice) -> float:
        """The share that a model deserves for these estimates of the rows `judges`."""
        exact = exact_estimates(self.rows.y[judges], self.plan.data).to(self.shared.device)
        return choose_weight(federated, self._trained.unseen[judges], exact, self._reach)

    def ceiling(self, federated: SiteModel) -> float:
        """Rows that it has trained on flatter a model, so they may count against it. That helps the smallest sites."""
        judges = slice(-_MOST_HELD_OUT, None)
        return self.weigh(estimates_of(federated, Rows(self.rows.x[judges], self.rows.y[judges])), judges)

    def blended(self, federated: SiteModel, weight: float) -> SiteModel:
        """With the class weights and the threshold that suit the blend."""
        blend, y = Blend(self._trained.model, weight, self._reach), torch.tensor(self.rows.y)
        problem, estimates = on_estimates(self.plan).at_site(y), self._trained.unseen
        if weight and isinstance(self.plan.model.threshold, str):
            estimates = blend.forward(estimates_of(federated, self.rows), estimates)
        settled = problem.decided(estimates, y).model
        model = settled.model_copy(update={"loss": self.plan.model.loss, "safety_net": True})
        return replace(federated, plan=federated.plan.model_copy(update={"model": model}), blend=blend)


def estimates_of(model: SiteModel, rows: Rows) -> Tensor:
    return model.problem.estimates(model.scores(rows.x))
