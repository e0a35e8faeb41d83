"""Works out the schema that an experiment leaves unsaid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadfed._experiment.levels import mixes_in_words
from steadfed._experiment.notation import for_schema
from steadfed._experiment.settings import ByColumn, Data, Digits, TableFiles
from steadfed._experiment.site_tables import SiteTables
from steadfed_core.columns.choice import UnsettledOrderError, choose_date
from steadfed_core.columns.date import Date
from steadfed_core.errors import listing
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.schema import Classes, Columns, Schema
from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.dates import DateColumn
from steadfed_worker.data.labels import as_shown, note_near_twins, without_synonyms
from steadfed_worker.data.rows import Source, array_labels
from steadfed_worker.data.summaries import summarise_dates
from steadfed_worker.data.table import Table

DEFAULT_TEST_FRACTION = 0.2
_MAX_LEVELS = 100
_MAX_CLASSES = 10_000


def infer_schema(data: Data, sources: Sequence[Source]) -> Schema:
    common: dict[str, Any] = {
        "task": data.task,
        "standardize": data.standardize,
        "classes": _classes(data, sources),
        "test_fraction": DEFAULT_TEST_FRACTION if data.test_fraction is None else data.test_fraction,
    }
    if not isinstance(data, TableFiles):
        assert isinstance(sources[0], Arrays)
        return Schema(shape=list(sources[0].x.shape[1:]), **sources[0].layout.layout_keys(), **common)
    if cells.fold(data.target) in map(cells.fold, data.columns or {}):
        raise SettingError("data.columns", f"data.columns lists the target, {data.target}.\nRemove it there.")
    tables = [source for source in sources if isinstance(source, Table)]
    if data.task != "regression" and (data.target_min is not None or data.target_power != 1):
        key = "data.target_power" if data.target_min is None else "data.target_min"
        raise SettingError(key, f"{key} is set, but data.task is classification.\nRemove it.")
    client_column = data.partition.column if isinstance(data.partition, ByColumn) else None
    columns = data.columns or infer_columns(tables, [data.target, *filter(None, [client_column])])
    unsettled = {name: each for name, each in columns.items() if isinstance(each, Date) and each.lacks_range}
    return Schema(
        target=data.target,
        notation=for_schema(tables, columns, data.target if data.task == "regression" else None),
        target_min=data.target_min,
        target_power=data.target_power,
        columns=columns | {name: _settled(SiteTables(tables, client_column), name, d) for name, d in unsettled.items()},
        **common,
    )


def _settled(sites: SiteTables, name: str, given: Date) -> Date:
    """A date with the order and range of the sites' values. The bare word gets all that `init` would choose."""
    try:
        summaries = sites.ask(lambda table, rows: summarise_dates(DateColumn(table, name), rows))
        found = choose_date(summaries, given.order)
    except UnsettledOrderError as error:
        advice = "Say which is right, as in {kind: date, order: dmy}, or write the dates like 2016-07-04."
        raise SettingError(f"data.columns.{name}", f"data.columns.{name}: {error}.\n{advice}") from None
    settled = {"order": given.order or found.order, "range": found.range}
    return (found if given.plain() == Date(order=given.order).plain() else given).model_copy(update=settled)


def spellings(sources: Sequence[Source], column: str | None) -> dict[str, str]:
    """A column's distinct labels, each with the way that it was first written. None is an array's y."""
    found: dict[str, str] = {}
    for source in sources:
        pairs: dict[str | None, Any]
        if isinstance(source, Table):
            assert column is not None
            pairs = dict(zip(reversed(source.labels(column)), reversed(source.column(column)), strict=True))
        else:
            distinct = np.unique(source.y if column is None else source.others[column])
            pairs = dict(zip(array_labels(distinct), distinct.tolist(), strict=True))
        for label, written in pairs.items():
            if label is not None:
                found.setdefault(label, as_shown(label, written))
    return {label: found.get(label, label) for label in cells.in_order(without_synonyms(found))}


def _classes(data: Data, sources: Sequence[Source]) -> Classes | None:
    declared = None if isinstance(data, Digits) else data.classes
    if data.task == "regression":
        if declared:
            raise SettingError("data.classes", "data.classes is set, but data.task is regression.\nRemove one.")
        return None
    if declared:
        labels = [label for group in declared.values() for label in group] if isinstance(declared, dict) else declared
        if len(set(map(cells.code, labels))) < len(labels):
            raise SettingError("data.classes", "data.classes lists a label twice.\nRemove one.")
        return declared
    found = spellings(sources, data.target if isinstance(data, TableFiles) else None)
    if "nan" in found:
        raise SettingError("data.path", "data.path: some rows have NaN as their label.\nRemove those rows.")
    if not 2 <= len(found) <= min(_MAX_CLASSES, max(20, sum(map(len, sources)) // 2)):
        raise SettingError(
            "data.task",
            f"data.task is classification, but the target has {len(found)} distinct values ({listing(found, 4)}).\n"
            "Check the target, or set data.task to regression.",
        )
    note_near_twins(found.values(), "the target")
    return list(found.values())


def column_names(tables: Sequence[Table], skip: Sequence[str]) -> list[str]:
    """Sorted, so the files' order does not matter."""
    names = {cells.fold(name): name for table in reversed(tables) for name in table.names}
    return [names[folded] for folded in sorted(names.keys() - set(map(cells.fold, skip)))]


def infer_columns(tables: Sequence[Table], skip: Sequence[str]) -> Columns:
    """For an experiment with no `columns`: numbers where most cells are, and otherwise lists of levels."""
    rows = sum(map(len, tables))
    columns: Columns = {}
    for name in column_names(tables, skip):
        if lacking := [table.path.name for table in tables if not table.has(name)]:
            events.warn("note", f"left out the column {name}, which is not in {listing(lacking)}")
            continue
        numbers, texts = map(sum, zip(*(table.count_kinds(name) for table in tables), strict=True))
        if numbers > texts and not mixes_in_words(tables, name):
            columns[name] = "number"
        elif not texts:
            events.warn("note", f"left out the column {name}, which is empty")
        elif len(levels := spellings(tables, name)) > min(_MAX_LEVELS, max(10, rows // 2)):
            events.warn("note", f"left out the column {name}: with {len(levels)} values, it looks like an identifier")
        else:
            note_near_twins(levels.values(), f"column {name}")
            columns[name] = list(levels.values())
    if not columns:
        raise SettingError("data.path", "data.path: no column is left to learn from.\nAdd feature columns.")
    return columns
