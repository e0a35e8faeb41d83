"""Reads a column of dates and times as days since 1970 began. A time zone is passed over: the local clock counts."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from itertools import islice
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.date import EPOCH
from steadfed_worker.data import cells
from steadfed_worker.data.table import Table

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
ORDER_NAMES: dict[DateOrder, str] = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}

_NO_DATE = re.compile(r"nat|0000-00-00( 00:00:00)?|00[./]00[./]0000|0{8}")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[t ]?(\d\d)(\d\d)(\d\d)?(?:z|[+-]\d{4})?)?(?:\.0+)?")
_CLOCK = re.compile(
    r"(?:(?<=\d)t|\bat |(?<![\d:]))(?P<clock>\d\d?(?::\d\d){1,2}|\d\d?(?= ?[ap]\.?m\b))(?:[.,]\d+)?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    r"(?: ?(?:z|utc|(?!oct|sat|sept)[a-z]{2,3}t)\b)?(?: ?[+-]\d\d?(?::?\d\d)?)?"
)
_FILLER = re.compile(
    r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b|(?<=\d)(?:st|nd|rd|th)\b|\bof\b"
)
_MONTH = re.compile(
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?"
)
_NUMERIC = re.compile(r"\d+([./-]) ?\d+\1 ?\d+\.?|\d{4}[/-]\d\d|\d\d?[/-]\d{4}")

# By the shape of a date's parts: Y has four digits, n has one or two, and b is a month's name.
_FORMATS: dict[str, dict[DateOrder, str]] = {
    "Ynn": dict.fromkeys(ORDERS, "%Y %m %d"),
    "Ybn": dict.fromkeys(ORDERS, "%Y %b %d"),
    "nbY": dict.fromkeys(ORDERS, "%d %b %Y"),
    "bnY": dict.fromkeys(ORDERS, "%b %d %Y"),
    "nbn": dict.fromkeys(ORDERS, "%d %b %y"),
    "bnn": dict.fromkeys(ORDERS, "%b %d %y"),
    "Yn": dict.fromkeys(ORDERS, "%Y %m"),
    "nY": dict.fromkeys(ORDERS, "%m %Y"),
    "Yb": dict.fromkeys(ORDERS, "%Y %b"),
    "bY": dict.fromkeys(ORDERS, "%b %Y"),
    "nnY": {"dmy": "%d %m %Y", "mdy": "%m %d %Y"},
    "nnn": {"dmy": "%d %m %y", "mdy": "%m %d %y", "ymd": "%y %m %d"},
}
_LONGEST = 64
_SAMPLE = 50
_DATE_SHARE = 0.9  # of a column's values; the rest are then errors
_PLAUSIBLE_YEARS = range(1800, 2200)
_YEARS_AHEAD = 10


@dataclass(frozen=True)
class _Day:
    """What a date means under each order that can explain it."""

    readings: dict[DateOrder, date]
    short_year: bool

    def under(self, order: DateOrder | None, near_year: int | None) -> date | None:
        """Without an order, the one date that it can be. A two-digit year is the one nearest to `near_year`."""
        found = set(self.readings.values()) if order is None else {self.readings.get(order)}
        day = found.pop() if len(found) == 1 else None
        if day is None or not self.short_year or near_year is None:
            return day
        try:
            return day.replace(year=near_year + (day.year - near_year + 50) % 100 - 50)
        except ValueError:  # 29 February 1900
            return None


def _strptime(text: str, form: str) -> datetime | None:
    try:
        return datetime.strptime(text, form)
    except ValueError:
        return None


@lru_cache(maxsize=2**16)
def _day(text: str) -> _Day | None:
    text = _FILLER.sub("", text).strip(" ,")
    parts = re.findall(r"\d+|[^\d ,./-]+", text)
    shape = "".join(
        {1: "n", 2: "n", 4: "Y"}.get(len(part), "?") if part.isdigit() else "b" if _MONTH.fullmatch(part) else "?"
        for part in parts
    )
    if shape not in _FORMATS or ("b" not in shape and not _NUMERIC.fullmatch(text)):
        return None
    plain = " ".join(part if part.isdigit() else part[:3] for part in parts)
    read = {form: _strptime(plain, form) for form in set(_FORMATS[shape].values())}
    readings = {order: found.date() for order, form in _FORMATS[shape].items() if (found := read[form])}
    return _Day(readings, "Y" not in shape) if readings else None


@lru_cache(maxsize=2**17)
def _time_of_day(clock: str, half: str | None) -> float | None:
    if half is None and clock in ("24:00", "24:00:00"):
        return 1.0
    form = ":".join(["%I" if half else "%H", "%M", "%S"][: clock.count(":") + 1])
    found = _strptime(f"{clock} {half}m", f"{form} %p") if half else _strptime(clock, form)
    return None if found is None else (3600 * found.hour + 60 * found.minute + found.second) / 86400


def _split(cell: str) -> tuple[str, float] | None:
    """A cell's date as text, which is empty beside a time alone, and its time of day. None if it is neither."""
    text = cells.fold(cell) if len(cell) <= _LONGEST else ""
    if compact := _COMPACT.fullmatch(text):
        text = f"{'-'.join(compact.groups()[:3])} {':'.join(filter(None, compact.groups()[3:]))}".strip()
    if (clock := _CLOCK.search(text)) is None:
        return (text, 0.0) if _day(text) else None
    rest = f"{text[: clock.start()]} {text[clock.end() :]}".strip(" ,")
    time = _time_of_day(clock["clock"], clock["half"])
    return None if time is None or (rest and not _day(rest)) else (rest, time)


def orders_of(cell: str) -> Literal["any", "dmy", "mdy", "ambiguous"] | None:
    """The order that this one cell needs; None unless it has a date."""
    if (parts := _split(cell)) is None or (day := _day(parts[0])) is None:
        return None
    if len(day.readings) == len(ORDERS) and day.under(None, None):
        return "any"
    day_first, month_first = "dmy" in day.readings, "mdy" in day.readings
    return "ambiguous" if day_first == month_first else "dmy" if day_first else "mdy"


def _is_missing(cell: str) -> bool:
    return cells.is_missing(cell, among_numbers=True) or bool(_NO_DATE.fullmatch(cells.fold(cell)))


class DateColumn:
    """A table's column, with each distinct cell parsed once."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name = table, name
        self._counts = Counter(table.column(name))
        self._parts: dict[str, tuple[str, float]] = {}
        self._strays: list[str] = []
        for cell in self._counts:
            if parts := _split(cell):
                self._parts[cell] = parts
            elif not _is_missing(cell):
                self._strays.append(cell)
        self._rows_of_day: Counter[str] = Counter()
        for cell, (text, _) in self._parts.items():
            self._rows_of_day[text] += self._counts[cell]
        self._days = {text: day for text in self._rows_of_day if (day := _day(text))}

    @classmethod
    def guess(cls, table: Table, name: str) -> "DateColumn | None":
        """None unless nearly all of its values are dates or times."""
        sample = list(islice((cell for cell in dict.fromkeys(table.column(name)) if not _is_missing(cell)), _SAMPLE))
        if 2 * sum(_split(cell) is not None for cell in sample) <= len(sample):
            return None
        column = cls(table, name)
        odd = [text for text, day in column._days.items() if max(day.readings.values()).year not in _PLAUSIBLE_YEARS]
        read, stray = column._rows_of_day.total(), sum(column._counts[cell] for cell in column._strays)
        return column if read >= _DATE_SHARE * (read + stray) and 2 * len(odd) <= len(column._days) else None

    @property
    def dated(self) -> bool:
        """Whether it has dates, rather than times of day alone."""
        return 2 * self._rows_of_day[""] < self._rows_of_day.total()

    def orders(self) -> list[DateOrder] | None:
        """The orders that explain the most rows. None if its spelling needs no order."""
        if all(len(day.readings) > 1 and day.under(None, None) for day in self._days.values()):
            return None
        rows = {
            o: sum(self._rows_of_day[text] for text, day in self._days.items() if o in day.readings) for o in ORDERS
        }
        best = [order for order in ORDERS if rows[order] == max(rows.values())]
        # Nearly every d/m/yy is also a yy/m/d. That reading is in doubt only if it gives fewer years than days.
        if "ymd" in best and len(best) > 1:
            read = [day.readings["ymd"] for day in self._days.values() if "ymd" in day.readings]
            if len({day.year for day in read}) >= len({day.day for day in read}):
                best.remove("ymd")
        return best

    def likely_year(self, order: DateOrder | None) -> int | None:
        """The middle of its two-digit years, in the century that puts it at most ten years ahead. None without any."""
        years = [found.year for day in self._days.values() if day.short_year and (found := day.under(order, None))]
        if not years:
            return None
        middle = round(float(np.angle(np.exp(2j * math.pi * np.array(years) / 100).sum())) * 50 / math.pi)
        latest = date.today().year + _YEARS_AHEAD
        return latest - (latest - middle) % 100

    def readable_days(self, order: DateOrder | None, near_year: int | None, *, dated: bool) -> NDArray[np.float64]:
        """NaN where a cell is missing or cannot be read."""
        whole = self._whole_days(order, near_year, dated=dated)
        values = {cell: whole.get(text, np.nan) + time for cell, (text, time) in self._parts.items()}
        column = self._table.column(self._name)
        return np.fromiter((values.get(cell, np.nan) for cell in column), np.float64, len(column))

    def days(self, order: DateOrder | None, near_year: int | None, *, dated: bool) -> NDArray[np.float64]:
        """NaN where a cell is missing. One that cannot be read is an error."""
        if self._strays:
            problem = "which is not a date or time that can be read. Write it like 2016-07-04, or leave the cell empty."
            raise self._table.complaint(self._name, self._strays[0], problem)
        whole = self._whole_days(order, near_year, dated=dated)
        for cell, (text, _) in self._parts.items():
            if text not in whole:
                raise self._table.complaint(self._name, cell, _problem(self._days.get(text), order))
        return self.readable_days(order, near_year, dated=dated)

    def _whole_days(self, order: DateOrder | None, near_year: int | None, *, dated: bool) -> dict[str, int]:
        if not dated:
            return dict.fromkeys(self._rows_of_day, 0)
        found = {text: day.under(order, near_year) for text, day in self._days.items()}
        return {text: (day - EPOCH).days for text, day in found.items() if day is not None}


def _problem(day: _Day | None, order: DateOrder | None) -> str:
    if day is None:
        return "which is a time with no date. Add the date, or leave the cell empty."
    if order is None:
        return (
            "which could be day-first or month-first, and the schema does not say which. "
            "Write the dates like 2016-07-04, or give the column an order: dmy or mdy."
        )
    return (
        f"which is no {ORDER_NAMES[order]} date, though the schema's order is {order}. "
        "Write this file's dates in that order, or like 2016-07-04."
    )
