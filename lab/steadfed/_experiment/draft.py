"""Writes an experiment file that fits a table, or a folder of one table for each site."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadfed._experiment.draft_columns import draft_columns
from steadfed._experiment.levels import has_codes, mixes_in_words
from steadfed._experiment.notation import notation_line, settle
from steadfed._experiment.schemas import spellings
from steadfed._experiment.sources import list_files
from steadfed._experiment.yaml_text import flow, quoted
from steadfed_core.columns.base import DateOrder
from steadfed_core.errors import InputError
from steadfed_runtime import events
from steadfed_worker.data.header import value_of
from steadfed_worker.data.rows import labelled
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_formats import read_table

_MOST_NUMERIC_CLASSES = 10
_LARGEST_COHORT = 200

_TEMPLATE = """\
# Train with `steadfed run` on this file. docs/settings.md explains every key.
seed: 0
rounds: {rounds}
controls: false  # true also trains each site alone, one common model, and an untrained backbone
data:
  kind: table
  path: {path}
  partition: {partition}
  test_fraction: 0.2
  task: {task}
  target: {target}
{classes}\
{notation}\
{columns}\
model:
  backbone: {{kind: mlp, widths: [64, 16], skip: true}}
  head: {{kind: shrink, batch_size: 64}}  # each site departs from the common head as far as its rows justify
  l2: {l2}
method: {{kind: momentum, lr: {lr}, beta: 0.9, batch_size: 64, update_norm: 1.0}}
{cohort}\
defence:
  f: {f}  # {tolerance}
  pre: [{{kind: nnm}}]
  aggregator: {{kind: trimmed_mean}}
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
    rows = sum(map(len, tables))
    cohort = min(sites, _LARGEST_COHORT)
    # Enough for a fifth of all who may join. Sampling needs a wider margin, and NNM then drops honest
    # replies, which lets subtle attacks pull harder; so everyone is asked for as long as that is cheap.
    f = min((cohort - 1) // 2, -(-cohort // 4) if cohort == sites else cohort * 3 // 10)
    return _TEMPLATE.format(
        rounds=min(300, max(100, 12_000 // cohort)),
        path=quoted(Path(os.path.relpath(data.resolve(), out.resolve().parent)).as_posix()),
        partition="{kind: file}" if client_column is None else f"{{kind: column, column: {quoted(client_column)}}}",
        task=task,
        target=quoted(target),
        classes=_classes_line(classes) if task == "classification" else "",
        notation=notation_line(tables, columns.columns, target if task == "regression" else None),
        columns=columns.text(),
        l2=f"{min(0.1, max(10, sites) / rows):.2g}",
        lr=f"{min(0.3, max(0.1, rows / 10_000), 15 / columns.inputs):.2g}",  # stable even if all columns are the same
        cohort="" if cohort == sites else f"cohort: {{size: {cohort}}}  # of {sites} sites, drawn anew each round\n",
        f=f,
        tolerance="how many of a round's replies may be lies" if f else "it takes three sites to outvote a liar",
    )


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
