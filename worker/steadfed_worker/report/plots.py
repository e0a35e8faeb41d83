"""The geometry of calibration and residual plots. They show groups of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter

import numpy as np

from steadfed_runtime.pages.charts import Axis, across, upward

_FEWEST_IN_A_BAND = 20
_MOST_GROUPS = 12
_BARS = 24

Pairs = Sequence[tuple[float, float, float]]  # prediction, target, and weight


@dataclass(frozen=True)
class Dot:
    """A group of rows, with a whisker from `low` to `high`."""

    x: float
    y: float
    low: float
    high: float
    title: str


@dataclass(frozen=True)
class Plot:
    """In the units of the picture. `guide` is the line on which a perfect model would lie."""

    x: Axis
    y: Axis
    guide: tuple[float, float, float, float]
    dots: list[Dot] = field(default_factory=list)
    bars: list[tuple[float, float, float]] = field(default_factory=list)  # left, right, top


def _percent(value: float) -> str:
    return f"{100 * value:.3g}%"


def _on_diagonal(x: Axis, y: Axis, dots: Sequence[Dot]) -> Plot:
    placed = [Dot(x.place(dot.x), y.place(dot.y), y.place(dot.low), y.place(dot.high), dot.title) for dot in dots]
    return Plot(x, y, (x.start, y.start, x.end, y.end), placed)


def calibration(by_site: Sequence[Sequence[tuple[int, float, float]]]) -> Plot:
    """Each site has the same bands of rows, expected cases and cases found. A thin band joins the next."""
    groups = [np.zeros(3)]
    for band in np.sum(by_site, axis=0):
        if groups[-1][0] >= _FEWEST_IN_A_BAND:
            groups.append(np.zeros(3))
        groups[-1] += band
    if len(groups) > 1 and groups[-1][0] < _FEWEST_IN_A_BAND / 2:
        groups[-2:] = [groups[-2] + groups[-1]]
    dots = []
    for rows, expected, found in (group.tolist() for group in groups):
        # Wilson's interval, at two standard errors.
        centre, reach = (found + 2) / (rows + 4), 2 * (found * (1 - found / rows) + 1) ** 0.5 / (rows + 4)
        title = f"{rows:,.0f} rows: {_percent(expected / rows)} predicted, {_percent(found / rows)} found"
        dots.append(Dot(expected / rows, found / rows, max(0, centre - reach), min(1, centre + reach), title))
    top = max(max(dot.x, dot.high) for dot in dots)
    return _on_diagonal(across("predicted", 0, top, _percent), upward("found", 0, top, _percent), dots)


def against_prediction(pairs: Pairs) -> Plot:
    """The targets of rows with like predictions: their mean, and the range of the middle four fifths."""
    table, dots = np.array(sorted(pairs, key=itemgetter(0))), []
    for group in np.array_split(table, min(_MOST_GROUPS, max(1, len(table) // _FEWEST_IN_A_BAND))):
        predicted, target = np.average(group[:, :2], axis=0, weights=group[:, 2]).tolist()
        low, high = np.quantile(group[:, 1], [0.1, 0.9]).tolist()
        dots.append(Dot(predicted, target, low, high, f"{predicted:.4g} predicted, {target:.4g} found"))
    values = [value for dot in dots for value in (dot.x, dot.y, dot.low, dot.high)]
    return _on_diagonal(across("predicted", min(values), max(values)), upward("found", min(values), max(values)), dots)


def residuals(pairs: Pairs) -> Plot:
    """A histogram that spans the middle 98%. The bars at its ends also hold whatever lies beyond."""
    predicted, target, weights = np.array(pairs).T
    reach = float(np.quantile(np.abs(target - predicted), 0.98)) or 1.0
    shares, edges = np.histogram((target - predicted).clip(-reach, reach), _BARS, (-reach, reach), weights=weights)
    shares /= weights.sum()
    x, y = across("found minus predicted", -reach, reach), upward("rows", 0, shares.max(), _percent)
    spans = zip(pairwise(edges.tolist()), shares.tolist(), strict=True)
    bars = [(x.place(left), x.place(right), y.place(share)) for (left, right), share in spans]
    return Plot(x, y, (x.place(0), y.start, x.place(0), y.end), bars=bars)
