"""A site's model beside training alone and the constant answer, on labelled rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.metrics.base import Metric, Predictions
from steadfed_worker.data.rows import Rows
from steadfed_worker.diagnostics.verdict import Scores, Verdict
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.scoring import measure

_GROUPS = 20
_FEWEST_ROWS = 10


def judge(
    metrics: Sequence[Metric],
    test: Rows,
    labels: NDArray[Any] | None,
    kept: SiteModel,
    federated: SiteModel | None,
    alone: SiteModel | None,
) -> Verdict:
    """`labels` are the training rows'. If they are unknown, the constant answer is the best for the test rows."""

    def scored(tested: Predictions | None) -> Scores:
        found = {} if tested is None else measure(metrics, tested)
        return {name: value for name, value in found.items() if math.isfinite(value)}

    ours, theirs = predictions(kept, test), predictions(alone, test)
    constant = ours and kept.problem.constant(test.y if labels is None else labels, test.y)
    return Verdict(
        train_rows=None if labels is None else len(labels),
        test_rows=len(test),
        metrics=scored(ours),
        federated=scored(ours if federated is kept else predictions(federated, test)),
        alone=scored(theirs),
        constant=scored(constant),
        margin=_margin(metrics[0], ours, theirs) if ours and theirs else None,
        federated_weight=None if kept.blend is None else kept.blend.weight,
    )


def predictions(model: SiteModel | None, rows: Rows) -> Predictions | None:
    return model.problem.predictions(model.scores(rows.x), rows.y) if model and len(rows) else None


def _margin(metric: Metric, first: Predictions, second: Predictions) -> float | None:
    """Two standard errors of their difference, by the jackknife that leaves out one group of rows at a time."""
    if (count := len(first.truth)) < _FEWEST_ROWS:
        return None

    def without(tested: Predictions, group: int) -> float:
        rows = groups != group
        rest = Predictions(tested.truth[rows], tested.answers[rows], tested.scores[rows])
        return measure([metric], rest).get(metric.name, math.nan)

    groups = np.random.default_rng(0).permutation(count) % _GROUPS
    with np.errstate(all="ignore"):
        differences = [without(first, group) - without(second, group) for group in range(min(count, _GROUPS))]
        margin = 2 * math.sqrt((len(differences) - 1) * np.var(differences))
    return margin if math.isfinite(margin) else None
