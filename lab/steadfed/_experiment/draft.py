"""Writes an experiment file that fits a table, or a folder of one table for each site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steadfed._experiment.draft_columns import ColumnsDraft, draft_columns
from steadfed._experiment.draft_learning import LearningDraft, draft_learning
from steadfed._experiment.draft_pretrained import Named, PretrainedDraft, for_text, reads_text
from steadfed._experiment.draft_private import PrivateDraft
from steadfed._experiment.forecast import trained, warn_if_too_small
from steadfed._experiment.levels import has_codes, mixes_in_words
from steadfed._experiment.notation import for_schema, settle
from steadfed._experiment.schemas import infer_schema, spellings
from steadfed._experiment.settings import TableFiles, read_experiment
from steadfed._experiment.setup import federation_of
from steadfed._experiment.site_tables import SiteTables
from steadfed._experiment.sites import client_names
from steadfed._experiment.sources import as_settled, list_files
from steadfed._experiment.yaml_text import flow, path_from, quoted
from steadfed_core.columns.base import DateOrder
from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.notation import Notation
from steadfed_core.settings.schema import Schema, TaskName
from steadfed_runtime import events
from steadfed_runtime.documents import Document, parse_yaml
from steadfed_worker.data.header import value_of
from steadfed_worker.data.rows import labelled
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_formats import read_table

_MOST_NUMERIC_CLASSES = 10

START = """\
# {use}. docs/settings.md explains every key.
seed: 0
rounds: {rounds}
controls: false  # true also trains each site alone, one common model, and an untrained backbone
data:
"""
_DATA = """\
  kind: table
{source}\
  test_fraction: 0.2
  task: {task}
  target: {target}
{classes}\
{notation}\
{columns}\
"""


@dataclass(frozen=True)
class DataDraft:
    """The file's `data` block. `source` is its lines that say where the rows are, which a hub's file lacks."""

    target: str
    classes: Any  # None for regression
    notation: Notation | None
    columns: ColumnsDraft
    source: str = ""

    def text(self) -> str:
        hint = "  # how the files write their numbers"
        return _DATA.format(
            source=self.source,
            task="regression" if self.classes is None else "classification",
            target=quoted(self.target),
            classes="" if self.classes is None else _classes_line(self.classes),
            notation="" if self.notation is None else f"  notation: {flow(self.notation.plain())}{hint}\n",
            columns=self.columns.text(),
        )

    def schema(self) -> Schema:
        task: TaskName = "regression" if self.classes is None else "classification"
        values = {"task": task, "target": self.target, "classes": self.classes, "notation": self.notation}
        scale = {"target_min": self.columns.target_min, "target_power": self.columns.target_power}
        return Document("the data", values | scale | {"columns": self.columns.columns}).validate(Schema)

    def with_rare_class_second(self, learning: LearningDraft) -> "DataDraft":
        """Of two classes, recall, precision and the threshold are the second's."""
        if learning.rare_class != 0 or len(classes := self.classes) != 2:
            return self
        return replace(self, classes=classes[::-1] if isinstance(classes, list) else dict(reversed(classes.items())))


def file_text(data: DataDraft, learning: LearningDraft, use: str) -> str:
    return START.format(use=use, rounds=learning.rounds) + data.text() + learning.text()


def draft(
    data: Path,
    target: str,
    client_column: str | None,
    task: str | None,
    classes: Any,
    out: Path,
    date_order: DateOrder | None = None,
    backbone: Named | None = None,
) -> str:
    """The file's text. Its data path is relative to `out`."""
    return draft_federation(data, target, client_column, task, classes, out, date_order, None, backbone)[0]


def draft_federation(
    data: Path,
    target: str,
    client_column: str | None,
    task: str | None,
    classes: Any,
    out: Path,
    date_order: DateOrder | None = None,
    epsilon: float | None = None,
    backbone: Named | None = None,
) -> tuple[str, Federation]:
    """The file's text, and the federation that it stands for. The tables are read and encoded once."""
    if not data.exists():
        raise InputError(f"{data} does not exist. Check the path.")
    if client_column is None and not data.is_dir():
        raise InputError(
            f"{data} is one table, so say whose rows are whose with --client-column, "
            "or pass a folder with one table for each site."
        )
    read = [read_table(path, target) for path in list_files(data, "table", "DATA")]
    tables = settle(read, None, None, eager=True)
    task = task or ("classification" if classes else guess_task(tables, target))
    regression = task == "regression"
    tables = [labelled(table, target, regression=regression) for table in tables]
    count = len(tables) if client_column is None else len(spellings(tables, client_column))
    wanted = reads_text(backbone, epsilon)
    columns = draft_columns(tables, target, client_column, date_order, regression=regression, text=wanted)
    path = path_from(out, data)
    partition = "{kind: file}" if client_column is None else f"{{kind: column, column: {quoted(client_column)}}}"
    block = DataDraft(
        target,
        None if regression else classes or list(spellings(tables, target).values()),
        for_schema(tables, columns.columns, target if regression else None),
        columns,
        f"  path: {path}\n  partition: {partition}\n",
    )
    with events.muted():
        settings = Document("the data", parse_yaml(block.text(), "the data")).validate(TableFiles)
        tables = as_settled(settings, read)  # as a run will have them
        schema = infer_schema(settings, tables)
        learning = for_text(draft_learning(SiteTables(tables, client_column), count, schema), schema, backbone, out)
        if epsilon is not None:
            learning = PrivateDraft(**vars(learning), epsilon=epsilon)
        text = file_text(block.with_rare_class_second(learning), learning, "Train with `steadfed run` on this file")
        named = {"model.backbone.name": learning.backbone.name} if isinstance(learning, PretrainedDraft) else {}
        experiment, document = read_experiment(parse_yaml(text, str(out)), {"data.path": data} | named)
        with document.locating():
            roster = {"default": client_names(experiment.data, tables)}
            federation = federation_of(experiment, roster, infer_schema(experiment.data, tables))
    if epsilon is not None:
        events.emit("note", "the file's columns and levels were read from the rows without noise, and sites see them")
        sizes = SiteTables(tables, client_column).ask(lambda _, parts: list(map(len, parts)))
        warn_if_too_small(federation, {name: trained(federation, size) for name, size in sizes.items()})
    return text, federation


def guess_task(tables: Sequence[Table], target: str) -> str:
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
