"""Sums up the honest clients' test metrics."""

import statistics
from typing import Any


def describe(metric: str, scores: dict[str, float]) -> dict[str, Any]:
    return {
        "name": metric,
        "mean": statistics.fmean(scores.values()) if scores else None,
        "worst": (min if metric == "accuracy" else max)(scores.values(), default=None),
        "per_client": scores,
    }
