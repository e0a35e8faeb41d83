"""A numeric column: as it is, or on a logarithmic scale if its tails are heavy."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from steadfed_core.columns.base import INDICATOR_DEVIATION, Cells, Column, Input, Values, indicator, middle
from steadfed_core.settings.base import Section, added

_HEAVY_KURTOSIS = 6.0  # a normal distribution has 3, and an exponential one 9
_WORTHWHILE = 0.75  # the logarithm must bring the kurtosis down to this share
_FEWEST_VALUES = 10
_KNEES = (0.1, 0.25, 0.5, 0.75)  # quantiles of the sizes other than 0


def standard_moment(values: NDArray[np.float64], power: int) -> float:
    """The skewness for 3, and the kurtosis for 4. A constant has 0."""
    if values.min() == values.max():
        return 0.0
    centred = values - values.mean()
    centred /= np.abs(centred).max()
    return float(np.mean(centred**power) / centred.std() ** power)


class NumberSummary(Section):
    """Whether one site's values have heavy tails, which a logarithmic scale would tame."""

    log_above: float = Field(ge=1e-100, le=1e30)  # of a few, the one that leaves the tails nearest to normal
    is_heavy: bool

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> Self | None:
        """None if the values are too few or too alike to tell."""
        values = values[~np.isnan(values)]
        if len(values) < _FEWEST_VALUES or values.min() == values.max():
            return None
        knees = [max(1e-100, float(f"{size:.2g}")) for size in np.quantile(np.abs(values[values != 0]), _KNEES)]
        after = {knee: standard_moment(np.asinh(values / knee), 4) for knee in knees}
        best = min(after, key=lambda knee: abs(after[knee] - 3))
        kurtosis = standard_moment(values, 4)
        return cls(log_above=best, is_heavy=kurtosis > _HEAVY_KURTOSIS and after[best] < _WORTHWHILE * kurtosis)


class Number(Column):
    """With `log_above`, x becomes asinh(x / log_above): linear near 0, and a logarithm beyond, for either sign."""

    kind: Literal["number"] = "number"
    log_above: float | None = Field(default=None, ge=1e-100, le=1e30, exclude_if=lambda value: value is None)
    missing: bool = added(False)  # one more input says whether the value is missing

    @classmethod
    def chosen(cls, sites: Sequence[NumberSummary], *, missing: bool) -> Self:
        heavy = bool(sites) and middle(site.is_heavy for site in sites)
        return cls(log_above=middle(site.log_above for site in sites) if heavy else None, missing=missing)

    def read(self, cells: Cells) -> NDArray[np.float64]:
        return cells.numbers()

    def inputs(self, raw: Values, xp: Any) -> Values:
        value = raw if self.log_above is None else xp.asinh(raw / self.log_above)
        return xp.concat([value, indicator(xp.isnan(raw), xp)], axis=1) if self.missing else value

    def describe_inputs(self, name: str) -> list[Input]:
        value = Input(name, "" if self.log_above is None else "log")
        return [value, Input(name, "missing", INDICATOR_DEVIATION)] if self.missing else [value]

    @property
    def raw_form(self) -> str:
        return "the number; NaN if missing"
