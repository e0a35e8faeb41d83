"""A model for a site that never took part."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from steadfed_worker.alone.net import Net, estimates_of
from steadfed_worker.data.rows import Rows
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Objective, Private
from steadfed_worker.learning.resources import untrained_backbone

_FOLDS = 5


def join_late(model: SiteModel, rows: Rows, *, safety_net: bool) -> tuple[SiteModel, SiteModel]:
    """The model to keep, and the one trained alone. A shared head is adapted as `shrink` would.

    The backbone has seen none of these rows, so under the safety net all of them judge, by cross-validation.
    """
    plan, shared, x = model.plan, model.shared, model.shared.x.clone()
    plan = plan.model_copy(update={"model": plan.model.model_copy(update={"head": plan.model.head.for_newcomer()})})
    net = Net(rows, plan, shared, partial(untrained_backbone, plan, shared))

    def fit(part: Rows) -> SiteModel:
        train = Examples.of(part, plan.problem, shared.device)
        objective = Objective(plan, shared, train, Examples(train.x[:0], train.y[:0]))
        fitted = objective.fit(x, Private(), np.random.default_rng(0))
        return SiteModel(fitted.plan, shared, fitted.head)

    def cross_validated() -> Tensor:
        order = np.random.default_rng(0).permutation(len(rows))
        folds = np.array_split(order, min(_FOLDS, len(rows)))
        found = [estimates_of(fit(rows.take(np.setdiff1d(order, fold))), rows.take(fold)) for fold in folds]
        return torch.cat(found)[order.argsort()]

    if not (safety_net or plan.model.safety_net) or len(rows) < 2:
        return fit(rows), net.alone
    weight = net.weigh(cross_validated(), slice(None))
    return net.blended(fit(rows), weight), net.alone
