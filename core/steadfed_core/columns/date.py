"""A column of dates, of times of day, or of both. Its raw value is the days since 1970 began, by the local clock."""

import datetime
import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from steadfed_core.columns.base import (
    INDICATOR_DEVIATION,
    Cells,
    Column,
    DateOrder,
    Input,
    Values,
    indicator,
    middle,
    one_hot,
)
from steadfed_core.settings.base import Section, added

EPOCH = datetime.date(1970, 1, 1)
_YEAR = 365.2425
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MOST_SEASON_WAVES = 10
_MOST_HOUR_WAVES = 6
_WAVE_DEVIATION = 1.0
_TREND_LIMIT = 2.0  # stands in for a range; evenly spread dates end at 1.73 deviations


class DateSummary(Section):
    """The period that one site's dates cover, and how fine they are."""

    rows: int = Field(ge=1)
    range: tuple[datetime.date, datetime.date] | None  # None for times of day alone
    # How many different ones there are.
    days_of_year: int = Field(ge=0)
    weekdays: int = Field(ge=0)
    days_of_month: int = Field(ge=0)
    hours: int = Field(ge=0)

    @classmethod
    def of(cls, days: NDArray[np.float64], *, dated: bool) -> Self | None:
        days = days[~np.isnan(days)]
        if not len(days):
            return None
        whole = np.floor(days).astype(np.int64)
        # A placeholder such as 9999-12-31 lies far from the other days, and is no part of the period.
        low, high = np.quantile(np.unique(whole), [0.1, 0.9], method="nearest")
        near = whole[np.abs(whole - (low + high) / 2) <= 3 * (high - low) + 366]
        first, last = (EPOCH + datetime.timedelta(int(day)) for day in (near.min(), near.max()))
        dates = np.unique(whole).astype("datetime64[D]")
        month = dates.astype("datetime64[M]")
        day = (dates - month).astype(np.int64)
        return cls(
            rows=len(days),
            range=(first, last) if dated else None,
            days_of_year=len(np.unique(month.astype(np.int64) % 12 * 31 + day)),
            weekdays=len(np.unique(whole % 7)),
            days_of_month=len(np.unique(day)),
            hours=len(np.unique(np.floor((days - whole) * 24 + 1e-6))),
        )


class Date(Column):
    """A trend, waves over the year and over the day, and the weekday. Outside `range` nothing is extrapolated."""

    kind: Literal["date"] = "date"
    order: DateOrder | None = added(None)  # what 01/02/03 means
    range: tuple[datetime.date, datetime.date] | None = added(None)
    trend: bool = True
    season: int = Field(default=6, ge=0, le=183)
    weekday: bool = True
    hour: int = Field(default=0, ge=0, le=720)
    missing: bool = added(False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self._dated or self.hour):
            raise ValueError("a date needs one of trend, season, weekday and hour")
        if self.range is not None and self.range[0] > self.range[1]:
            raise ValueError("range must be [first, last], the earlier date first")
        return self

    @classmethod
    def chosen(cls, sites: Sequence[DateSummary], order: DateOrder | None, *, missing: bool) -> Self:
        """More rows can bear more waves. Dates that step by the month or the week have no weekday to learn from."""
        rows = len(sites) * middle(site.rows for site in sites)
        waves = max(2, round(math.sqrt(rows) / 8))
        hour = min(_MOST_HOUR_WAVES, waves, middle(site.hours for site in sites) // 2)
        ranges = [site.range for site in sites if site.range is not None]
        if 2 * len(ranges) < len(sites):
            return cls(trend=False, season=0, weekday=False, hour=max(1, hour), missing=missing)
        return cls(
            order=order,
            range=_period(ranges),
            season=min(_MOST_SEASON_WAVES, waves, middle(site.days_of_year for site in sites) // 2),
            weekday=middle(site.weekdays > 1 and site.days_of_month > min(4, site.rows // 4) for site in sites),
            hour=hour,
            missing=missing,
        )

    @property
    def _dated(self) -> bool:
        return bool(self.trend or self.season or self.weekday)

    @property
    def lacks_range(self) -> bool:
        return self._dated and self.range is None

    def read(self, cells: Cells) -> NDArray[np.float64]:
        near_year = None if self.range is None else (self.range[0].year + self.range[1].year) // 2
        return cells.days(self.order, near_year, dated=self._dated)

    def inputs(self, raw: Values, xp: Any) -> Values:
        trend, season = raw / (100 * _YEAR), raw
        if self.range is not None:
            first, span = (self.range[0] - EPOCH).days, (self.range[1] - self.range[0]).days + 1
            trend, since = ((raw - first) / span).clip(0, 1), (raw - first) % _YEAR
            # A time of year that the range does not cover counts as the nearer of its ends.
            season = first + xp.where(since > max(span, (span + _YEAR) / 2), 0.0, since.clip(0, span))
        parts = [trend] if self.trend else []
        parts += _waves(season / _YEAR, self.season, xp)
        if self.weekday:
            parts.append(one_hot((xp.floor(raw) + EPOCH.weekday()) % 7, 7, xp) + 0 * raw)  # NaN stays NaN
        parts += _waves(raw % 1, self.hour, xp)
        if self.missing:
            parts.append(indicator(xp.isnan(raw), xp))
        return xp.concat(parts, axis=1)

    def describe_inputs(self, name: str) -> list[Input]:
        def waves(of: str, count: int) -> list[Input]:
            return [Input(name, f"{of} {f} {k + 1}", _WAVE_DEVIATION) for f in ("sin", "cos") for k in range(count)]

        return [
            *([Input(name, "trend", limit=None if self.range else _TREND_LIMIT)] if self.trend else []),
            *waves("season", self.season),
            *(Input(name, day, 2 * INDICATOR_DEVIATION) for day in _WEEKDAYS if self.weekday),
            *waves("hour", self.hour),
            *([Input(name, "missing", INDICATOR_DEVIATION)] if self.missing else []),
        ]

    @property
    def raw_form(self) -> str:
        return "days since 1970-01-01 00:00 by the local clock, with the time of day as the fraction; NaN if missing"


def _waves(cycles: Values, count: int, xp: Any) -> list[Values]:
    if not count:
        return []
    angles = 2 * math.pi * cycles * xp.arange(1, count + 1, device=cycles.device)
    return [xp.sin(angles), xp.cos(angles)]


def _period(ranges: Sequence[tuple[datetime.date, datetime.date]]) -> tuple[datetime.date, datetime.date]:
    """All that the sites cover, but the outermost fifth of them can stretch it by only half at each end."""
    firsts, lasts = sorted(min(each) for each in ranges), sorted((max(each) for each in ranges), reverse=True)
    cut = min(-(-len(ranges) // 5), (len(ranges) - 1) // 2)
    slack = (lasts[cut] - firsts[cut]) // 2
    return firsts[cut] - min(slack, firsts[cut] - firsts[0]), lasts[cut] + min(slack, lasts[0] - lasts[cut])
