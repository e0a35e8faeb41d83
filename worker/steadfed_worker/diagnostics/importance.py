"""Which of a table's columns a model relies on: how much its error grows when one is shuffled among the test rows.

Source: Breiman, Random Forests, Machine Learning 2001.
"""

from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from steadfed_core.metrics.base import Predictions
from steadfed_core.models.linear import LinearMap
from steadfed_worker.diagnostics.record import Importance
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Objective

_MOST_ROWS = 4000
_FEWEST_ROWS = 16
_MOST_WORK = 4 * 10**9  # rows times columns times weights, which bounds the time without reading a clock
_VALUES_AT_ONCE = 2**20


def importance(
    objective: Objective, head: LinearMap, truth: NDArray[Any], rng: np.random.Generator
) -> Importance | None:
    """None for arrays, for one test row, and for a model too large to try. A column's inputs move together."""
    schema, x = objective.plan.data, objective.test.x
    if schema.columns is None or len(x) < 2:
        return None
    weights = sum(each.numel() for each in objective.shared.backbone.parameters()) + head.weight.numel() + x.shape[1]
    if (affordable := _MOST_WORK // (weights * len(schema.columns))) < _FEWEST_ROWS:
        return None
    rows = rng.permutation(len(x))[: min(_MOST_ROWS, affordable)]
    x, truth = x[torch.from_numpy(rows)], truth[rows]
    others = x.roll(1, dims=0)  # the rows are in random order, so this shuffles them and leaves none in place
    position = {name: index for index, name in enumerate(schema.columns)}
    owners = torch.tensor([position[each.column] for each in schema.inputs], device=x.device)

    errors: list[float] = []
    waiting = iter(range(-1, len(position)))  # -1 shuffles nothing
    while columns := list(islice(waiting, max(1, _VALUES_AT_ONCE // (len(x) * max(x.shape[1], *head.weight.shape))))):
        moved = owners == torch.tensor(columns, device=x.device)[:, None, None]
        changed = torch.where(moved, others, x).flatten(0, 1)
        scores = head(objective.features(Examples(changed, changed)))
        by_row = _squared_errors(objective.problem.predictions(scores, np.tile(truth, len(columns))))
        errors += by_row.reshape(len(columns), -1).mean(axis=1).tolist()
    if not np.isfinite(errors).all():
        return None
    return Importance(error=errors[0], shuffled=dict(zip(position, errors[1:], strict=True)))


def _squared_errors(found: Predictions) -> NDArray[np.float64]:
    if not found.scores.size:
        return np.asarray((found.answers - found.truth) ** 2)
    errors = found.probabilities
    errors[np.arange(len(errors)), found.truth] -= 1
    return np.asarray((errors**2).sum(axis=1))
