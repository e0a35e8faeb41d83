"""A metric as a function of sums over the test rows, to which each row adds a vector no longer than 1.

The sums are what gets noised. They may come out negative, and are left so: cutting them off would bias the metric.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.settings.schema import Schema

Sums = NDArray[np.float64]

_LARGEST_ERROR = 2.5  # in deviations of the target; a larger one counts as this
_LARGEST_LOG_LOSS = 5.0
_CHANCES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])  # the edges of AUROC's bins


@dataclass(frozen=True)
class Tally:
    sums: Callable[[Predictions], Sums]
    value: Callable[[Sums], float]


def _mean(by_row: Callable[[Predictions], Sums], largest: float, then: Callable[[float], float] = float) -> Tally:
    """A row adds (t, 1 − t), where t is its term over the largest."""

    def sums(predictions: Predictions) -> Sums:
        terms = np.nan_to_num(by_row(predictions) / largest, nan=1.0).clip(0, 1)
        return np.array([terms.sum(), (1 - terms).sum()])

    return Tally(sums, lambda found: then(largest * max(0.0, found[0] / max(1.0, found.sum()))))


def _by_class(
    classes: int, width: int, cell: Callable[[Predictions], NDArray[np.intp]]
) -> Callable[[Predictions], Sums]:
    """A row adds 1 to one of `width` cells of its class."""
    return lambda each: np.bincount(each.truth * width + cell(each), minlength=classes * width).astype(np.float64)


def _auroc(found: Sums) -> float:
    others, second = found.reshape(2, -1)
    return float(second @ (others.cumsum() - others / 2) / (max(1.0, second.sum()) * max(1.0, others.sum())))


def _recalls(found: Sums) -> Sums:
    by_class = found.reshape(-1, 2)
    return np.asarray((by_class[:, 1] / by_class.sum(axis=1).clip(min=1)).clip(0, 1))


def _classification(classes: int) -> dict[str, Tally]:
    right = _by_class(classes, 2, lambda each: (each.answers == each.truth).astype(np.intp))

    def chance_of_truth(each: Predictions) -> Sums:
        return np.asarray(each.probabilities[np.arange(len(each.truth)), each.truth])

    def bins(each: Predictions) -> NDArray[np.intp]:
        return np.searchsorted(_CHANCES, each.scores[:, 1])

    for_any = {
        "accuracy": _mean(lambda each: 1.0 * (each.answers == each.truth), 1),
        "balanced_accuracy": Tally(right, lambda found: float(_recalls(found).mean())),
        "log_loss": _mean(lambda each: -np.log(chance_of_truth(each)), _LARGEST_LOG_LOSS),
    }
    # The cells of `right` are then: false alarms, right firsts, misses, right seconds.
    for_two = {
        "auroc": Tally(_by_class(2, len(_CHANCES) + 1, bins), _auroc),
        "brier": _mean(lambda each: (1 - chance_of_truth(each)) ** 2, 1),
        "recall": Tally(right, lambda found: float(_recalls(found)[1])),
        "precision": Tally(right, lambda found: found[3] / max(1.0, found[3] + found[0])),
        "f1": Tally(right, lambda found: 2 * found[3] / max(1.0, 2 * found[3] + found[0] + found[2])),
    }
    return for_any | for_two if classes == 2 else for_any


def _regression(deviation: float) -> dict[str, Tally]:
    def errors(each: Predictions) -> Sums:
        return np.asarray(np.abs(each.answers - each.truth))

    largest = _LARGEST_ERROR * deviation
    return {
        "mae": _mean(errors, largest),
        "mse": _mean(lambda each: errors(each) ** 2, largest**2),
        "rmse": _mean(lambda each: errors(each) ** 2, largest**2, math.sqrt),
    }


def tally_of(metrics: list[Metric], schema: Schema) -> tuple[Metric, Tally] | None:
    """The first of the metrics that has one."""
    if schema.classes is not None:
        known = _classification(len(schema.classes))
    else:
        known = _regression(schema.scaling.target_deviation if schema.scaling else 1.0)
    return next(((metric, known[metric.kind]) for metric in metrics if metric.kind in known), None)
