"""The geometry of axes and line charts. The templates draw them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 62, 320, 10, 185

Points = Sequence[tuple[float, float]]
Format = Callable[[float], str]


@dataclass(frozen=True)
class Axis:
    """Round `values`, spread from `start` to `end` of the picture."""

    label: str
    values: list[float]
    start: float
    end: float
    show: Format

    def place(self, value: float) -> float:
        share = (value - self.values[0]) / (self.values[-1] - self.values[0])
        return round(self.start + (self.end - self.start) * share, 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.place(value), self.show(value)) for value in self.values]


def across(label: str, low: float, high: float, show: Format = "{:g}".format) -> Axis:
    return Axis(label, _ticks(low, high), LEFT, RIGHT, show)


def upward(label: str, low: float, high: float, show: Format = "{:g}".format) -> Axis:
    return Axis(label, _ticks(low, high), BOTTOM, TOP, show)


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[list[tuple[float, float]]]


def chart(x_label: str, series: Sequence[Points], y_format: Format) -> Chart:
    xs, ys = ([point[axis] for points in series for point in points] or [0.0] for axis in (0, 1))
    x, y = across(x_label, 0.0, max(xs)), upward("", min(ys), max(ys), y_format)
    return Chart(x, y, [[(x.place(spent), y.place(value)) for spent, value in points] for points in series])


def _ticks(low: float, high: float) -> list[float]:
    """Round values that span the range."""
    span = max(high - low, abs(high) * 1e-3) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
