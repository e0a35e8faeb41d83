"""A description under differential privacy: noisy counts of what each column's cells look like.

The header is taken to be public. Each cell is judged alone, and adds 1 to one look and to at most one label. A label
that is not known in advance is told only if its count stands far enough out of the noise that one row could not have
put it there (Korolova, Kenthapadi, Mishra and Ntoulas, WWW 2009).
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import get_args

from scipy.special import ndtri

from steadfed._drafting.description import Look, NoisyColumn, NoisyDescription, Question, is_plain
from steadfed._drafting.holding_back import names_people
from steadfed_core.columns.category import MOST_REPORTED
from steadfed_worker.consent.desk import Desk
from steadfed_worker.data import cells
from steadfed_worker.data.dates import orders_of
from steadfed_worker.data.table import Table
from steadfed_worker.privacy.chance import Chance
from steadfed_worker.privacy.terms import Cost

# The labels that a target is asked about in any case, so that the hub can pool their counts.
USUAL_CLASSES = (("no", "yes"), ("false", "true"), tuple("0123456789"))

_SHARE, _MOST_EPSILON = 0.1, 1.0  # of the study's ε; and at most
_DELTA = 1e-6  # half for the noise, and half for the labels
_PROSE_WORDS = 6

Counts = tuple[dict[Look, int], dict[str, int]]  # by look, and by label


def cost_of(epsilon: float) -> Cost:
    """Of a description for a study with this budget."""
    return Cost(min(_MOST_EPSILON, round(_SHARE * epsilon, 9)), _DELTA)


def deviations(epsilon: float, columns: int) -> tuple[float, float]:
    """The noise in the target's counts, and in those of the `columns` others. Each of the two takes half."""
    from steadfed_worker.privacy.accounting import single_multiplier

    target = 2 * single_multiplier(cost_of(epsilon).epsilon, _DELTA / 2)
    return target, target * math.sqrt(max(1, columns))


def known_labels(question: Question) -> list[str]:
    given = question.labels or [label for family in USUAL_CLASSES for label in family]
    return list(dict.fromkeys(map(cells.code, given)))


def describe_noisily(table: Table, question: Question, desk: Desk) -> NoisyDescription:
    """It is charged to the site's account first. Raises OverLimitError if that has no room."""
    assert question.epsilon is not None
    policy, known = desk.policy, known_labels(question)
    allowed = [name for name in table.names if policy.allows_column(name) and is_plain(" ".join(name.split()))]
    names = [name for name in allowed if cells.fold(name) != cells.fold(question.target)]
    exact = {name: _count(table.column(name), (), listable=not names_people(name)) for name in names}
    target = _count(table.column(question.target), known, listable=not names_people(question.target))
    content = json.dumps([question.model_dump_json(), target, list(exact.items())], sort_keys=True).encode()
    chance = desk.account.describe(content, cost_of(question.epsilon), policy.max_epsilon)
    of_target, of_column = deviations(question.epsilon, len(names))
    sure = -float(ndtri(_DELTA / 2 / (len(names) + 1)))

    def noisy(counts: Counts, deviation: float, known: Collection[str]) -> NoisyColumn:
        looks, labels = (_with_noise(each, deviation, chance) for each in counts)
        least = max(policy.min_rows, 2 + sure * deviation)
        common = sorted((k for k in labels if k not in known and labels[k] >= least), key=lambda k: (-labels[k], k))
        told = {label: labels[label] for label in common[:MOST_REPORTED]}
        return NoisyColumn.model_validate({"looks": looks, "known": {k: labels[k] for k in known}, "labels": told})

    return NoisyDescription(
        target=noisy(target, of_target, known),
        columns={" ".join(name.split()): noisy(counts, of_column, ()) for name, counts in exact.items()},
    )


def _with_noise(counts: Mapping[Look, int] | Mapping[str, int], deviation: float, chance: Chance) -> dict[str, int]:
    noise = deviation * chance.normal(len(counts))
    return {key: round(count + each) for (key, count), each in zip(sorted(counts.items()), noise, strict=True)}


def _count(column: Sequence[str], known: Collection[str], *, listable: bool) -> Counts:
    looks, labels = dict.fromkeys(get_args(Look), 0), Counter(dict.fromkeys(known, 0))
    for cell, rows in Counter(column).items():
        looks[look := _look(cell)] += rows
        if (code := cells.code(cell)) in known:
            labels[code] += rows
        elif look == "label" and listable and is_plain(written := " ".join(cell.split())):
            labels[written] += rows
    return looks, dict(labels)


def _look(cell: str) -> Look:
    if cells.is_missing(cell, among_numbers=True):
        return "missing"
    digits, unit = cells.split_unit(cell)
    if any(cells.number(digits, mark) is not None for mark in cells.Decimal) and (not unit or cells.is_currency(unit)):
        return "number"
    if orders := orders_of(cell):
        return "date" if orders == "any" else orders
    if unit and cells.number(digits) is not None:
        return "unit"
    return "text" if len(cell.split()) >= _PROSE_WORDS else "label"
