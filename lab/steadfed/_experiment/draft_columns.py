"""The part of `init`'s file that says how the columns and the target are read."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed._experiment.identifiers import is_identifier
from steadfed._experiment.levels import has_codes, mixes_in_words
from steadfed._experiment.missingness import tells_of_target
from steadfed._experiment.schemas import column_names, spellings
from steadfed._experiment.site_tables import SiteTables
from steadfed._experiment.yaml_text import flow, quoted
from steadfed_core.columns import Written, column_of
from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.category import Category
from steadfed_core.columns.choice import ColumnSummary, LeftOut, UnsettledOrderError, choose
from steadfed_core.columns.date import Date
from steadfed_core.columns.number import Number
from steadfed_core.columns.target import TargetSummary, target_min, target_power
from steadfed_core.errors import InputError, listing
from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data.labels import note_near_twins
from steadfed_worker.data.summaries import summarise_column
from steadfed_worker.data.table import Table

_CODE = re.compile(r"(^|[\W_])((?P<id>id)|code|zip|zipcode|postcode)$")
_IDENTIFIER = LeftOut("it looks like an identifier")
_FEWEST_SUBJECTS = 17
_SHARED_LEVELS = 0.02
_FEW_ROWS = 2000  # with fewer, an indicator of missing values that says nothing costs accuracy


@dataclass(frozen=True)
class ColumnsDraft:
    columns: dict[str, Written]
    left_out: dict[str, str]
    target_min: float | None = None
    target_power: float = 1.0

    def text(self) -> str:
        """Lines for the file's `data` block."""
        lines = []
        if self.target_min is not None:
            lines.append(f"target_min: {self.target_min:g}  # no prediction is lower")
        if self.target_power != 1:
            lines.append(
                f"target_power: {self.target_power:g}  # it has a long tail; predictions are still in its units"
            )
        lines.append("columns:  # see Columns in docs/your-data.md; delete a line to leave that column out")
        lines += [f"  {quoted(name)}: {flow(_plain(written))}" for name, written in self.columns.items()]
        if self.left_out:
            lines += ["left_out:", *(f"  {quoted(name)}: {quoted(why)}" for name, why in self.left_out.items())]
        return "".join(f"  {line}\n" for line in lines)


def draft_columns(
    tables: Sequence[Table], target: str, client_column: str | None, order: DateOrder | None, *, regression: bool
) -> ColumnsDraft:
    sites = SiteTables(tables, client_column)
    columns: dict[str, Written] = {}
    left_out: dict[str, str] = {}
    for name in column_names(tables, [target] if client_column is None else [target, client_column]):
        chosen = _choose(sites, name, order)
        if isinstance(chosen, Number) and chosen.missing and sum(map(len, tables)) < _FEW_ROWS:
            telling = tells_of_target(sites, name, target, regression=regression)
            chosen = Number(log_above=chosen.log_above, missing=telling) if telling or chosen.log_above else "number"
        if isinstance(chosen, LeftOut):
            events.warn("note", f"left out the column {name}: {chosen.reason}")
            left_out[name] = chosen.reason
        else:
            columns[name] = chosen
    if not columns:
        raise InputError("no column is left to learn from. Add feature columns.")
    if not regression:
        note_near_twins(spellings(tables, target).values(), "the target")
        return ColumnsDraft(columns, left_out)

    def summarise(table: Table, rows: Sequence[NDArray[np.intp]]) -> list[TargetSummary]:
        values = table.numbers(target)
        return [TargetSummary.of(values[each]) for each in rows]

    targets = list(sites.ask(summarise).values())
    return ColumnsDraft(columns, left_out, target_min(targets), target_power(targets))


def _choose(sites: SiteTables, name: str, order: DateOrder | None) -> Written | LeftOut:
    if lacking := [table.path.name for table in sites.tables if not table.has(name)]:
        return LeftOut(f"it is not in {listing(lacking)}")
    code = _CODE.search(cells.fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    levels = mixes_in_words(sites.tables, name) or has_codes(sites.tables, name)
    summaries = sites.ask(lambda table, rows: summarise_column(table, name, rows, codes=bool(code), levels=levels))
    try:
        chosen = choose(summaries, order)
    except UnsettledOrderError as error:
        raise InputError(
            f"column {name}: {error}. Say which is right with --date-order (dmy is day-first, mdy month-first), "
            "or write the dates like 2016-07-04."
        ) from None
    if isinstance(chosen, LeftOut | Date):
        return chosen
    numeric = isinstance(column_of(chosen), Number)
    if is_identifier(sites.tables, name, numeric=numeric):
        return _IDENTIFIER
    if not numeric and _names_subjects(summaries, most_rows=10 if code and code["id"] else 3):
        return _IDENTIFIER
    if isinstance(chosen, list):
        return _as_written(sites.tables, name, chosen)
    if isinstance(chosen, Category):
        return Category(levels=_as_written(sites.tables, name, chosen.levels), hashed=chosen.hashed)
    return chosen


def _names_subjects(sites: Mapping[str, ColumnSummary], most_rows: int) -> bool:
    """Like a patient's number in a table of visits: each value has a few rows, all at one site."""
    reported = [site.labels.counts for site in sites.values() if site.labels is not None]
    seen_at = Counter(level for counts in reported for level in counts)
    rows = sum(sum(counts.values()) for counts in reported)
    shared = sum(count > 1 for count in seen_at.values())
    levels = len(seen_at)
    return levels >= _FEWEST_SUBJECTS and rows < most_rows * levels and shared <= _SHARED_LEVELS * levels


def _as_written(tables: Sequence[Table], name: str, levels: Sequence[str]) -> list[str]:
    """In order, and spelled as the tables spell them."""
    return [written for label, written in spellings(tables, name).items() if label in levels]


def _plain(written: Written) -> Any:
    if isinstance(written, str | list):
        return written
    return {key: value for key, value in written.plain().items() if value != []}
