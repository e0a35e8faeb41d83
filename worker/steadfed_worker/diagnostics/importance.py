"""Which of a table's columns a model relies on: how much its error grows when one is shuffled among the test rows.

Source: Breiman, Random Forests, Machine Learning 2001.
"""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from steadfed_core.metrics.base import Predictions
from steadfed_worker.data.rows import Rows
from steadfed_worker.diagnostics.record import Importance
from steadfed_worker.inference.site_model import SiteModel

_MOST_ROWS = 4000
_FEWEST_ROWS = 16
_MOST_WORK = 4 * 10**9  # rows times columns times weights, which bounds the time without reading a clock
_VALUES_AT_ONCE = 2**20


def importance(model: SiteModel, test: Rows, rng: np.random.Generator) -> Importance | None:
    """None for arrays, for one test row, and for a model too large to try. A column's inputs move together."""
    schema, x, head = model.plan.data, test.x, model.head
    assert head is not None
    if schema.columns is None or len(x) < 2:
        return None
    weights = sum(each.numel() for each in model.shared.backbone.parameters()) + head.weight.numel() + x.shape[1]
    weights += 0 if model.blend is None else sum(each.numel() for each in model.blend.buffers())
    if (affordable := _MOST_WORK // (weights * len(schema.columns))) < _FEWEST_ROWS:
        return None
    rows = rng.permutation(len(x))[: min(_MOST_ROWS, affordable)]
    x, truth = x[rows], test.y[rows]
    others = np.roll(x, 1, axis=0)  # the rows are in random order, so this shuffles them and leaves none in place
    position = {name: index for index, name in enumerate(schema.columns)}
    owners = np.array([position[each.column] for each in schema.inputs])

    errors: list[float] = []
    waiting = iter(range(-1, len(position)))  # -1 shuffles nothing
    while columns := list(islice(waiting, max(1, _VALUES_AT_ONCE // (len(x) * max(x.shape[1], *head.weight.shape))))):
        changed = np.where(owners == np.array(columns)[:, None, None], others, x).reshape(-1, x.shape[1])
        by_row = _squared_errors(model.problem.predictions(model.scores(changed), np.tile(truth, len(columns))))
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
