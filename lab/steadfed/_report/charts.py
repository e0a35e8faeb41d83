"""The geometry of line charts. The template draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 52, 325, 10, 185

Points = Sequence[tuple[float, float]]
Tick = tuple[float, str]


@dataclass(frozen=True)
class Chart:
    x_label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[list[tuple[float, float]]]


def chart(x_label: str, series: Sequence[Points], y_format: Callable[[float], str]) -> Chart:
    xs, ys = ([point[axis] for points in series for point in points] or [0.0] for axis in (0, 1))
    x_ticks, y_ticks = _ticks(0.0, max(xs)), _ticks(min(ys), max(ys))

    def place(value: float, ticks: list[float], start: float, end: float) -> float:
        return round(start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    return Chart(
        x_label,
        [(place(tick, x_ticks, LEFT, RIGHT), f"{tick:g}") for tick in x_ticks],
        [(place(tick, y_ticks, BOTTOM, TOP), y_format(tick)) for tick in y_ticks],
        [[(place(x, x_ticks, LEFT, RIGHT), place(y, y_ticks, BOTTOM, TOP)) for x, y in points] for points in series],
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round values that span the range."""
    span = max(high - low, abs(high) * 1e-3) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
