"""A site's metrics on its own test rows."""

from collections.abc import Iterable

import numpy as np

from steadfed_core import contracts
from steadfed_core.metrics.base import Metric, Predictions


def measure(metrics: Iterable[Metric], predictions: Predictions) -> dict[str, float]:
    """By name, without those that these rows do not define. Rounding never takes one past its bounds."""
    with np.errstate(all="ignore"):  # a diverged model gives NaN, which the coordinator is meant to see
        found = [(metric, contracts.measured(metric, predictions)) for metric in metrics]
    return {metric.name: float(np.clip(value, *metric.bounds)) for metric, value in found if value is not None}
