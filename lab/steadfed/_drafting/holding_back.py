"""One column's description, without what fewer than `least` rows share: rare levels, small counts and extremes."""

import calendar
import datetime
import re
from collections import Counter

import numpy as np

from steadfed._drafting.description import ColumnDescription, is_plain
from steadfed._experiment.draft_columns import FEW_ROWS
from steadfed._experiment.identifiers import is_named_as_identifier, words_of
from steadfed._experiment.survey import TableSurvey
from steadfed_core.columns.category import ALWAYS_LISTED, MOST_REPORTED, LabelSummary
from steadfed_core.columns.choice import ColumnSummary, Reading
from steadfed_core.columns.date import EPOCH, DateSummary
from steadfed_core.columns.number import NumberSummary
from steadfed_core.errors import InputError
from steadfed_worker.data.dates import DateColumn
from steadfed_worker.data.table import Table

_PERSONAL = re.compile(
    r"^(name|patient|subject|participant|person)$|\b(e-?mail|phone|address)\b"
    r"|\b(first|last|full|given|family|sur|user|patient|customer|client|member|employee|student) ?name\b"
)


def rounded(count: int, least: int) -> int:
    """Exact counts would give a small one away as the difference of two."""
    return count // least * least


def describe_column(survey: TableSurvey, table: Table, name: str, least: int) -> ColumnDescription:
    summaries, is_target = survey.summaries(name), name == survey.target
    (whole,) = summaries.values()
    if len(table) - whole.missing < least:
        return ColumnDescription(summary=ColumnSummary(looks="empty", missing=rounded(len(table), least)))
    summary = ColumnSummary(looks=whole.looks, missing=rounded(whole.missing, least))
    if whole.looks == "text":
        return ColumnDescription(summary=summary)
    if whole.looks == "date" and not is_target:
        return ColumnDescription(summary=summary.model_copy(update={"dates": _dates(whole, table, name, least)}))
    numeric, unit = whole.looks == "number", table.unit(name) or None
    counts = Counter(label for label in table.labels(name) if label is not None)
    few = len(counts) <= ALWAYS_LISTED
    try:
        identifier = survey.identifies(name, summaries, numeric=numeric)
        numbers = _numbers(whole.numbers, table, name, least)
    except InputError:  # a cell that is no number, which only a study that uses the column need stop at
        identifier, numbers = False, None
    if identifier:
        return ColumnDescription(summary=summary, identifier=True)
    # Many rows may be one person's, so a label that names someone is never told. Nor are a measurement's values.
    listable = not (survey.regression if is_target else numeric and not few) and not names_people(name)
    labels = _labels(counts, least) if listable else None
    written = survey.spellings(name) if labels else {}
    tested = numbers is not None and not is_target and summary.missing > 0 and len(table) < FEW_ROWS
    statistic, freedom = survey.missing_tests(name)[0] if tested else (0.0, 0)
    return ColumnDescription(
        summary=summary.model_copy(update={"labels": labels, "numbers": numbers}),
        spellings={
            label: written[label] for label in (labels.counts if labels else ()) if written.get(label, label) != label
        },
        few_levels=few,
        unit=unit if unit and is_plain(unit) else None,
        missing_test=(float(f"{statistic:.2g}"), freedom) if freedom else None,
    )


def names_people(name: str) -> bool:
    return is_named_as_identifier(name) or bool(_PERSONAL.search(words_of(name).replace("_", " ")))


def _labels(counts: Counter[str], least: int) -> LabelSummary | None:
    """In the order of their rounded counts, since the true order would tell more."""
    told = {label: rounded(count, least) for label, count in counts.items() if count >= least and is_plain(label)}
    told = dict(sorted(told.items(), key=lambda item: (-item[1], item[0]))[:MOST_REPORTED])
    others = sum(count for label, count in counts.items() if label not in told)
    return LabelSummary(counts=told, others=rounded(others, least)) if told else None


def _numbers(summary: NumberSummary | None, table: Table, name: str, least: int) -> NumberSummary | None:
    """Its one figure is a size, which must have `least` rows on either side."""
    if summary is None:
        return None
    sizes = np.abs(table.numbers(name))
    if len(sizes := np.sort(sizes[sizes > 0])) < 2 * least:
        return None
    knee = float(f"{np.clip(summary.log_above, sizes[least - 1], sizes[-least]):.2g}")
    return summary.model_copy(update={"log_above": max(1e-100, knee)})


def _dates(whole: ColumnSummary, table: Table, name: str, least: int) -> dict[Reading, DateSummary]:
    """The period is in whole months, and from the `least`-th date to the `least`-th last."""
    column, told = DateColumn(table, name), {}
    for reading, summary in whole.dates.items():
        order = None if reading == "any" else reading
        days = np.sort(column.readable_days(order, column.likely_year(order), dated=column.dated))[: summary.rows]
        if len(days) < 2 * least:
            continue
        period = None
        if summary.range is not None:
            earliest, latest = ((day - EPOCH).days for day in summary.range)
            ends = np.clip(np.floor(days[[least - 1, -least]]), earliest, latest)
            first, last = (EPOCH + datetime.timedelta(int(day)) for day in ends)
            period = first.replace(day=1), last.replace(day=calendar.monthrange(last.year, last.month)[1])
        told[reading] = summary.model_copy(update={"rows": rounded(summary.rows, least), "range": period})
    return told
