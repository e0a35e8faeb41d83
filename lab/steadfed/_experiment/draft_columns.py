"""The part of `init`'s file that says how the columns and the target are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from steadfed._experiment.missingness import tells_of_target
from steadfed._experiment.site_tables import SiteTables
from steadfed._experiment.survey import IDENTIFIER, Survey, TableSurvey
from steadfed._experiment.yaml_text import flow, quoted
from steadfed_core.columns import Written, column_of
from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.category import Category
from steadfed_core.columns.choice import FREE_TEXT, LeftOut, UnsettledOrderError, choose
from steadfed_core.columns.date import Date
from steadfed_core.columns.number import Number
from steadfed_core.columns.target import target_min, target_power
from steadfed_core.columns.text import Text
from steadfed_core.errors import InputError
from steadfed_runtime import events
from steadfed_worker.data.labels import note_near_twins
from steadfed_worker.data.table import Table

FEW_ROWS = 2000  # with fewer, an indicator of missing values that says nothing costs accuracy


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
    tables: Sequence[Table],
    target: str,
    client_column: str | None,
    order: DateOrder | None,
    *,
    regression: bool,
    text: bool | None = False,
) -> ColumnsDraft:
    return choose_columns(TableSurvey(SiteTables(tables, client_column), target, regression), order, text=text)


def choose_columns(survey: Survey, order: DateOrder | None, *, text: bool | None = False) -> ColumnsDraft:
    """`text` says whether to read free text. With None, it is read if there is nothing else."""
    columns: dict[str, Written] = {}
    left_out: dict[str, str] = {}
    found = {name: survey.rules_out(name) or _choose(survey, name, order) for name in survey.names}
    if text and not any(isinstance(each, Text) for each in found.values()):
        raise InputError("--backbone is for text or images, but no column looks like text. Leave it out.")
    text = all(isinstance(each, Text | LeftOut) for each in found.values()) if text is None else text
    for name, chosen in found.items():
        chosen = FREE_TEXT if isinstance(chosen, Text) and not text else chosen
        if isinstance(chosen, Number) and chosen.missing and survey.rows < FEW_ROWS:
            telling = tells_of_target(survey.missing_tests(name))
            chosen = Number(log_above=chosen.log_above, missing=telling) if telling or chosen.log_above else "number"
        if isinstance(chosen, LeftOut):
            events.warn("note", f"left out the column {name}: {chosen.reason}")
            left_out[name] = chosen.reason
        else:
            columns[name] = chosen
    if not columns:
        raise InputError("no column is left to learn from. Add feature columns.")
    if not survey.regression:
        note_near_twins(survey.spellings(survey.target).values(), "the target")
        return ColumnsDraft(columns, left_out)
    targets = survey.target_summaries()
    return ColumnsDraft(columns, left_out, target_min(targets), target_power(targets))


def _choose(survey: Survey, name: str, order: DateOrder | None) -> Written | LeftOut:
    summaries = survey.summaries(name)
    try:
        chosen = choose(summaries, order)
    except UnsettledOrderError as error:
        raise InputError(
            f"column {name}: {error}. Say which is right with --date-order (dmy is day-first, mdy month-first), "
            "or write the dates like 2016-07-04."
        ) from None
    if isinstance(chosen, LeftOut | Date | Text):
        return chosen
    if survey.identifies(name, summaries, numeric=isinstance(column_of(chosen), Number)):
        return IDENTIFIER
    if isinstance(chosen, list):
        return _as_written(survey, name, chosen)
    if isinstance(chosen, Category):
        return Category(levels=_as_written(survey, name, chosen.levels), hashed=chosen.hashed)
    return chosen


def _as_written(survey: Survey, name: str, levels: Sequence[str]) -> list[str]:
    """In order, and spelled as the tables spell them."""
    return [written for label, written in survey.spellings(name).items() if label in levels]


def _plain(written: Written) -> Any:
    if isinstance(written, str | list):
        return written
    return {key: value for key, value in written.plain().items() if value != []}
