"""A site's diagnostics, from its finished model's predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.metrics.base import Predictions
from steadfed_worker.data.rows import Rows
from steadfed_worker.diagnostics.importance import importance
from steadfed_worker.diagnostics.judging import predictions
from steadfed_worker.diagnostics.record import Diagnostics
from steadfed_worker.inference.site_model import SiteModel

# Where bands of probability meet. They are the same at every site, and narrow at the ends, where rare classes live.
_BAND_EDGES = (0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997)
_MOST_PAIRS = 2000


def diagnose(model: SiteModel, labels: NDArray[Any], test: Rows) -> Diagnostics:
    """`labels` are those of the training rows."""
    found: dict[str, Any] = {"train_rows": len(labels), "test_rows": len(test)}
    found["constant"] = model.problem.constant(labels, labels[:1]).answers.item()
    tested = predictions(model, test)
    if tested is not None and np.isfinite(tested.scores).all() and np.isfinite(tested.answers).all():
        rng = np.random.default_rng(0)
        if tested.scores.size:
            found |= {"confusion": confusion(tested), "calibration": calibration(tested)}
        else:
            rows = rng.permutation(len(tested.truth))[:_MOST_PAIRS]
            found["pairs"] = np.stack([tested.answers[rows], tested.truth[rows]], axis=1).tolist()
        found["importance"] = importance(model, test, rng)
    return Diagnostics(**found)


def confusion(tested: Predictions) -> list[tuple[int, int, int]]:
    classes = tested.scores.shape[1]
    cells, counts = np.unique(tested.truth * classes + tested.answers, return_counts=True)
    return [(*divmod(cell, classes), count) for cell, count in zip(cells.tolist(), counts.tolist(), strict=True)]


def calibration(tested: Predictions) -> list[tuple[int, float, float]]:
    """Of the second class's probability; with more classes, of the likeliest's."""
    chances = tested.probabilities
    judged = np.ones_like(tested.truth) if chances.shape[1] == 2 else chances.argmax(axis=1)
    given = chances[np.arange(len(chances)), judged]
    bands = np.digitize(given, _BAND_EDGES)
    sums = (np.bincount(bands, weights, len(_BAND_EDGES) + 1) for weights in (None, given, judged == tested.truth))
    return list(zip(*(each.tolist() for each in sums), strict=True))
