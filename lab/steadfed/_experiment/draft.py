"""Writes an experiment file that fits a table, or a folder of one table for each site."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from steadfed._experiment.draft_columns import draft_columns
from steadfed._experiment.draft_learning import draft_learning
from steadfed._experiment.levels import has_codes, mixes_in_words
from steadfed._experiment.notation import notation_line, settle
from steadfed._experiment.schemas import infer_schema, spellings
from steadfed._experiment.settings import TableFiles
from steadfed._experiment.site_tables import SiteTables
from steadfed._experiment.sources import list_files
from steadfed._experiment.yaml_text import flow, quoted
from steadfed_core.columns.base import DateOrder
from steadfed_core.errors import InputError
from steadfed_runtime import events
from steadfed_runtime.documents import Document, parse_yaml
from steadfed_worker.data.header import value_of
from steadfed_worker.data.rows import labelled
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_formats import read_table

_MOST_NUMERIC_CLASSES = 10

_START = """\
# Train with `steadfed run` on this file. docs/settings.md explains every key.
seed: 0
rounds: {rounds}
controls: false  # true also trains each site alone, one common model, and an untrained backbone
data:
"""
_DATA = """\
  kind: table
  path: {path}
  partition: {partition}
  test_fraction: 0.2
  task: {task}
  target: {target}
{classes}\
{notation}\
{columns}\
"""


def draft(
    data: Path,
    target: str,
    client_column: str | None,
    task: str | None,
    classes: Any,
    out: Path,
    date_order: DateOrder | None = None,
) -> str:
    """The file's text. Its data path is relative to `out`."""
    if not data.exists():
        raise InputError(f"{data} does not exist. Check the path.")
    if client_column is None and not data.is_dir():
        raise InputError(
            f"{data} is one table, so say whose rows are whose with --client-column, "
            "or pass a folder with one table for each site."
        )
    tables = settle([read_table(path, target) for path in list_files(data, "table", "DATA")], None, None, eager=True)
    task = task or ("classification" if classes else _guess_task(tables, target))
    tables = [labelled(table, target, regression=task == "regression") for table in tables]
    sites = len(tables) if client_column is None else len(spellings(tables, client_column))
    columns = draft_columns(tables, target, client_column, date_order, regression=task == "regression")
    if task == "classification":
        classes = classes or list(spellings(tables, target).values())
    data_block = partial(
        _DATA.format,
        path=quoted(Path(os.path.relpath(data.resolve(), out.resolve().parent)).as_posix()),
        partition="{kind: file}" if client_column is None else f"{{kind: column, column: {quoted(client_column)}}}",
        task=task,
        target=quoted(target),
        notation=notation_line(tables, columns.columns, target if task == "regression" else None),
        columns=columns.text(),
    )
    block = data_block(classes=_classes_line(classes) if task == "classification" else "")
    settings = Document("the data", parse_yaml(block, "the data")).validate(TableFiles)
    with events.muted():
        learning = draft_learning(SiteTables(tables, client_column), sites, infer_schema(settings, tables))
    if learning.rare_class == 0 and len(classes) == 2:  # recall, precision and the threshold are the second's
        block = data_block(
            classes=_classes_line(classes[::-1] if isinstance(classes, list) else dict(reversed(classes.items())))
        )
    return _START.format(rounds=learning.rounds) + block + learning.text()


def _guess_task(tables: Sequence[Table], target: str) -> str:
    numbers, texts = map(sum, zip(*(table.count_kinds(target) for table in tables), strict=True))
    values = {value for label in spellings(tables, target) if (value := value_of(label)) is not None}
    few = len(values) <= 2 or (len(values) <= _MOST_NUMERIC_CLASSES and all(value.is_integer() for value in values))
    named = mixes_in_words(tables, target) or has_codes(tables, target)
    task = "classification" if texts >= numbers or few or named else "regression"
    events.emit("note", f"{target} looks like a target for {task}; --task says otherwise")
    return task


def _classes_line(classes: Any) -> str:
    hint = ""
    if isinstance(classes, list) and len(classes) > 2:
        hint = f"  # to merge some: {{first: {flow(classes[:1])}, rest: {flow(classes[1:6])}}}" * (len(classes) <= 6)
    return f"  classes: {flow(classes)}{hint}\n"
