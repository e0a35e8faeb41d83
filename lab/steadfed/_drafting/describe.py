"""The site's half of a draft: it describes its table, as far as its policy allows, and records what it said."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from steadfed._drafting.description import (
    MAX_ANSWER_BYTES,
    MAX_QUESTION_BYTES,
    Answer,
    Description,
    NoisyDescription,
    Question,
    Refusal,
    is_plain,
)
from steadfed._drafting.holding_back import describe_column, rounded
from steadfed._drafting.merge import DescribedSurvey
from steadfed._drafting.noisy_counts import describe_noisily
from steadfed._experiment.draft import DataDraft, guess_task
from steadfed._experiment.draft_columns import choose_columns
from steadfed._experiment.draft_learning import fit_figures
from steadfed._experiment.notation import settle
from steadfed._experiment.site_tables import SiteTables
from steadfed._experiment.survey import TableSurvey
from steadfed_core.columns.target import TargetSummary
from steadfed_core.errors import InputError, RunError
from steadfed_runtime import events
from steadfed_runtime.terminal import literal
from steadfed_worker.consent.desk import Desk
from steadfed_worker.consent.ledger import Ledger
from steadfed_worker.consent.policy import Policy
from steadfed_worker.data.header import Wanted
from steadfed_worker.data.rows import IGNORING_TEXTS, encode, labelled
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_formats import read_table
from steadfed_worker.privacy.account import OverLimitError


class _RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.value)
        self.refusal = refusal


def answer(desk: Desk, data: Path, question: bytes, hub: str) -> bytes:
    """A refusal is an answer too. Errors quote cells, so they go to the site's log and never to the hub."""
    try:
        asked = _understood(question)
        description: Description | NoisyDescription
        if asked.epsilon is None:
            text = _encoded(Answer(description=(description := describe(data, asked, desk.policy))))
        else:
            text = _encoded(Answer(noisy=(description := _describe_privately(data, asked, desk))))
        if len(text) > MAX_ANSWER_BYTES:
            raise _RefusedError(Refusal.TOO_LARGE)
        sent = description.model_dump(mode="json", exclude_defaults=True)
        Ledger(desk.state, hub).record("description", target=asked.target, bytes=len(text), description=sent)
    except (_RefusedError, InputError, RunError) as error:
        said = "".join(each if each.isprintable() else " " for each in str(error))
        events.warn("description", f"did not describe the table to {hub}: {said}")
        refusal = error.refusal if isinstance(error, _RefusedError) else Refusal.UNREADABLE
        with suppress(InputError, RunError):  # the failure may be that of the record itself
            Ledger(desk.state, hub).record("refusal", reason=refusal.value)
        return _encoded(Answer(refusal=refusal))
    events.emit("description", f"described {len(description.columns)} columns and {literal(asked.target)} to {hub}")
    return text


def _understood(question: bytes) -> Question:
    with suppress(ValidationError):
        if len(question) <= MAX_QUESTION_BYTES and is_plain((asked := Question.model_validate_json(question)).target):
            return asked
    raise _RefusedError(Refusal.QUESTION)


def _encoded(answer: Answer) -> bytes:
    return answer.model_dump_json(exclude_defaults=True).encode()


def _check_allowed(target: str, policy: Policy) -> None:
    if not policy.describe:
        raise _RefusedError(Refusal.FORBIDDEN)
    if not policy.allows_target(target):
        raise _RefusedError(Refusal.TARGET)


def _describe_privately(data: Path, question: Question, desk: Desk) -> NoisyDescription:
    """Even a site with no rows answers, since a refusal would tell of them."""
    _check_allowed(question.target, desk.policy)
    try:
        return describe_noisily(_read(data, question.target), question, desk)
    except OverLimitError:
        raise _RefusedError(Refusal.BUDGET) from None


def describe(data: Path, question: Question, policy: Policy) -> Description:
    """Columns outside the policy are not even named."""
    target, least = question.target, policy.min_rows
    _check_allowed(target, policy)
    if policy.max_epsilon is not None:
        raise _RefusedError(Refusal.PRIVACY)
    (table,) = settle([_read(data, target)], None, None, eager=True)
    task = question.task or ("classification" if question.classes else guess_task([table], target))
    table = labelled(table, target, regression=task == "regression")
    if len(table) < 2 * least:
        raise _RefusedError(Refusal.FEW_ROWS)
    survey = TableSurvey(SiteTables([table], None), target, task == "regression")
    names = {name: " ".join(name.split()) for name in survey.names if policy.allows_column(name)}
    # Where it guesses classes, the other sites may still see numbers.
    may_be_numbers = not (question.task or question.classes) and table.count_kinds(target) == (len(table), 0)
    description = Description(
        rows=rounded(len(table), least),
        task=task,
        target=describe_column(survey, table, target, least),
        tails=_tails(table, target) if survey.regression or may_be_numbers else None,
        columns={told: describe_column(survey, table, name, least) for name, told in names.items() if is_plain(told)},
        decimal=table.notation.decimal,
    )
    return description.model_copy(update={"unexplained": _unexplained(table, description, question, least)})


def _read(data: Path, target: str) -> Table:
    """The hub names the target, and so must not get to choose which row counts as the header."""
    try:
        table = read_table(data, Wanted(target, topmost=True))
    except InputError as error:
        if "has no header row" not in str(error):
            raise
        raise InputError(f"{error} To be described, a table needs its header above any other row as wide.") from None
    if table.separator == " " and table.lines[0] > 2:
        raise InputError(f"{data} seems to be separated by spaces, and then its header must be its first line.")
    return table


def _tails(table: Table, target: str) -> TargetSummary:
    """Rounded up, the skewness decides the same."""
    found = TargetSummary.of(table.numbers(target))
    return found.model_copy(update={"skewness": float(min(3, max(0, math.ceil(found.skewness))))})


def _unexplained(table: Table, description: Description, question: Question, least: int) -> float | None:
    """Under the draft that this site alone would give. A class that it holds back has no part in it."""
    with events.muted(), suppress(InputError):
        survey = DescribedSurvey({"": description}, question)
        columns = choose_columns(survey, None)
        if not survey.regression:
            listed = list(told.counts) if (told := description.target.summary.labels) else []
            table = table.select((table.positions(question.target, listed) >= 0).tolist())
        if len(table) < 2 * least:
            return None
        schema = DataDraft(question.target, survey.classes(), None, columns).schema()
        rows = encode(table, schema, IGNORING_TEXTS)
        found = fit_figures(rows, np.arange(len(table)), schema, np.random.default_rng(0))[0]
        return None if found is None else float(f"{max(0.0, found):.3g}")
    return None
