"""Chooses a column's kind from the sites' summaries of it.

Whatever changes how everyone's values are read goes by the median of the sites. One site alone can only add a few
inputs that are constant everywhere else: its own levels, or an indicator of its missing values.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from steadfed_core.columns import Written
from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.category import Category, LabelSummary
from steadfed_core.columns.date import Date, DateSummary
from steadfed_core.columns.number import Number, NumberSummary
from steadfed_core.columns.text import Text
from steadfed_core.errors import listing
from steadfed_core.settings.base import Section

Reading = DateOrder | Literal["any"]  # `any` is for a spelling that needs no order

_FEWEST_MISSING = 5


class ColumnSummary(Section):
    """One site's account of one column."""

    looks: Literal["empty", "number", "date", "labels", "text"]
    missing: int = Field(ge=0)
    numbers: NumberSummary | None = None
    labels: LabelSummary | None = None
    dates: dict[Reading, DateSummary] = Field(default_factory=dict)  # under each order that fits


@dataclass(frozen=True)
class LeftOut:
    reason: str


FREE_TEXT = LeftOut("it is free text, which only a pretrained --backbone can read")


class UnsettledOrderError(Exception):
    """The sites' dates do not tell whether the day or the month comes first."""


def choose(sites: Mapping[str, ColumnSummary], order: DateOrder | None = None) -> Written | LeftOut:
    """`sites` is by name. `order` decides for dates that do not settle their own."""
    summaries = list(sites.values())
    votes = Counter[str](site.looks for site in summaries if site.looks != "empty")
    if not votes:
        return LeftOut("it is empty")
    # A tie goes to labels if every site can be read so. Otherwise the stricter kind wins, and names what does not fit.
    listable = all(site.labels or site.looks == "empty" for site in summaries)
    looks = max(["labels"] * listable + ["date", "number", "labels", "text"], key=votes.__getitem__)
    if looks == "date":
        return choose_date(sites, order)
    if looks == "number":
        shapes = [site.numbers for site in summaries if site.numbers is not None]
        number = Number.chosen(shapes, missing=_often_missing(summaries))
        return number if number.log_above or number.missing else "number"
    labels = [site.labels for site in summaries if site.labels is not None]
    if looks == "text":
        return Text()
    if not labels:
        return FREE_TEXT
    return Category.chosen(labels)


def choose_date(sites: Mapping[str, ColumnSummary], order: DateOrder | None) -> Date:
    order = _settle({name: list(site.dates) for name, site in sites.items()}, order)
    read = [found for site in sites.values() if (found := site.dates.get("any") or site.dates.get(order or "any"))]
    if not read:
        return Date(order=order)
    return Date.chosen(read, order, missing=_often_missing(list(sites.values())))


def _often_missing(sites: Sequence[ColumnSummary]) -> bool:
    return sum(site.missing for site in sites) >= _FEWEST_MISSING


def _settle(readings: Mapping[str, Sequence[Reading]], given: DateOrder | None) -> DateOrder | None:
    """No vote: an outvoted site's dates would be misread."""
    fits = {name: {order for order in orders if order != "any"} for name, orders in readings.items()}
    fits = {name: orders for name, orders in fits.items() if orders}
    if not fits:
        return given
    common = set.intersection(*fits.values())
    if len(common) == 1:
        return common.pop()
    if given is not None:
        return given
    if common:
        raise UnsettledOrderError(f"its dates could be read in the order {' or '.join(sorted(common))}")
    by_orders: dict[str, list[str]] = {}
    for name, orders in fits.items():
        by_orders.setdefault(" or ".join(sorted(orders)), []).append(name)
    sides = "; ".join(f"{orders} at {listing(names, 3)}" for orders, names in sorted(by_orders.items()))
    raise UnsettledOrderError(f"the sites write its dates in different orders ({sides})")
