"""What a site says about a column of its table, so that the column's kind can be chosen without its rows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.category import MOST_REPORTED, LabelSummary
from steadfed_core.columns.choice import ColumnSummary, Reading
from steadfed_core.columns.date import DateSummary
from steadfed_core.columns.number import NumberSummary
from steadfed_core.errors import InputError
from steadfed_worker.data.dates import DateColumn
from steadfed_worker.data.table import Table

# The row numbers of each site in a table.
Sites = Sequence[NDArray[np.intp]]

_PROSE_WORDS = 4
_FEW_NUMBERS = 50


def summarise_column(
    table: Table, name: str, sites: Sites, *, codes: bool = False, levels: bool = False
) -> list[ColumnSummary]:
    """One summary for each site. With `codes`, whole numbers name things; with `levels`, every number does."""
    if dates := DateColumn.guess(table, name):
        return summarise_dates(dates, sites)
    numbers, texts = table.count_kinds(name)
    if not numbers and not texts:
        return [ColumnSummary(looks="empty", missing=len(rows)) for rows in sites]
    if numbers <= texts or levels:
        return _as_labels(table, name, sites)
    values = None
    with suppress(InputError):  # it is raised again, in training, if the column is taken for numbers
        values = table.numbers(name)
    if codes and values is not None and not np.nansum(values % 1):
        return _as_labels(table, name, sites)
    # Other sites may have words beside such numbers, and the numbers are then levels too.
    labels = table.labels(name) if len(set(table.column(name))) <= _FEW_NUMBERS else None
    return [
        ColumnSummary(
            looks="number",
            missing=0 if values is None else int(np.isnan(values[rows]).sum()),
            numbers=None if values is None else NumberSummary.of(values[rows]),
            labels=None if labels is None else _commonest(_count(labels, rows)),
        )
        for rows in sites
    ]


def summarise_dates(column: DateColumn, sites: Sites) -> list[ColumnSummary]:
    orders: Sequence[DateOrder | None] = column.orders() or (None,)
    readings: dict[Reading, NDArray[np.float64]] = {
        order or "any": column.readable_days(order, column.likely_year(order), dated=column.dated) for order in orders
    }
    summaries = []
    for rows in sites:
        found = {order: DateSummary.of(days[rows], dated=column.dated) for order, days in readings.items()}
        dates = {order: summary for order, summary in found.items() if summary is not None}
        missing = len(rows) - max((summary.rows for summary in dates.values()), default=0)
        summaries.append(ColumnSummary(looks="date" if dates else "empty", missing=missing, dates=dates))
    return summaries


def _as_labels(table: Table, name: str, sites: Sites) -> list[ColumnSummary]:
    labels, summaries = table.labels(name), []
    for rows in sites:
        counts = _count(labels, rows)
        words = sum(label.count(" ") + 1 for label in counts)
        prose = len(counts) >= max(10, counts.total() / 2) and words >= _PROSE_WORDS * len(counts)
        summaries.append(
            ColumnSummary(
                looks="text" if prose else "labels" if counts else "empty",
                missing=len(rows) - counts.total(),
                labels=None if prose else _commonest(counts),
            )
        )
    return summaries


def _count(labels: Sequence[str | None], rows: NDArray[np.intp]) -> Counter[str]:
    return Counter(label for row in rows.tolist() if (label := labels[row]) is not None)


def _commonest(counts: Counter[str]) -> LabelSummary | None:
    reported = dict(counts.most_common(MOST_REPORTED))
    return LabelSummary(counts=reported, others=counts.total() - sum(reported.values())) if counts else None
