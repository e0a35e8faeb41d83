"""Choosing, from a site's training rows, the probability above which it answers with the second of two classes."""

from typing import Any, Literal, assert_never

import numpy as np
from numpy.typing import NDArray

Goal = Literal["f1", "balanced_accuracy"]


def best_threshold(goal: Goal, chances: NDArray[np.float64], labels: NDArray[Any]) -> float:
    """Halfway between two rows' `chances`; or 0.5 if they are all alike.

    A row counts as positive by the mean of its label and its chance. Labels alone would let one of a small site's few
    positive rows decide.
    """
    order = np.argsort(-chances, kind="stable")
    ordered = chances[order].clip(0, 1)
    cuts = np.flatnonzero(ordered[:-1] > ordered[1:])
    if not len(cuts):
        return 0.5
    caught = np.cumsum((labels[order] + ordered) / 2)
    hits, flagged, positives = caught[cuts], cuts + 1, caught[-1]
    match goal:
        case "f1":
            merit = 2 * hits / (flagged + positives)
        case "balanced_accuracy":
            merit = hits / positives - (flagged - hits) / (len(labels) - positives)
        case _:
            assert_never(goal)
    best = cuts[merit.argmax()]
    return float(ordered[best] + ordered[best + 1]) / 2
