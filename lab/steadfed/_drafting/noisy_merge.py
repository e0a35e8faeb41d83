"""The hub's half of a private draft. It pools the sites' noisy counts, so that small sites can be heard together."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

from steadfed._drafting.description import Look, NoisyColumn, NoisyDescription, Question
from steadfed._drafting.holding_back import names_people
from steadfed._drafting.noisy_counts import USUAL_CLASSES, cost_of, deviations, known_labels
from steadfed._drafting.screening import common_columns, screened
from steadfed._experiment.draft import DataDraft, file_text
from steadfed._experiment.draft_columns import ColumnsDraft
from steadfed._experiment.draft_private import PrivateDraft
from steadfed._experiment.survey import IDENTIFIER
from steadfed_core.columns import Written
from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.category import ALWAYS_LISTED, Category
from steadfed_core.columns.choice import LeftOut
from steadfed_core.columns.date import Date
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.schema import Classes, Schema
from steadfed_runtime import events
from steadfed_worker.data import cells

_SURE = 3.0  # deviations of the pooled noise
_HASHED = 8
_LISTED = 0.9  # of a column's rows; if the levels that are told have as many, the rest are not hashed
_PERIOD = datetime.date(1940, 1, 1), datetime.date(2039, 12, 31)  # no site tells its own
_DATES: tuple[Look, ...] = ("date", "dmy", "mdy", "ambiguous")


def merge_noisy(answers: Mapping[str, bytes | None], question: Question, order: DateOrder | None) -> tuple[str, Schema]:
    """As `merge`."""
    assert question.epsilon is not None
    sites = screened(answers, NoisyDescription)
    names = sorted(common_columns(sites), key=cells.fold)
    noise = [each * math.sqrt(len(sites)) for each in deviations(question.epsilon, len(names))]
    target = _Pool([site.target for site in sites.values()], noise[0])
    if (rows := round(sum(target.looks.values()) - target.looks["missing"])) < 1 or not target.commonest:
        raise InputError(f"the sites have too few rows to be heard at --epsilon {question.epsilon:g}. Raise it.")
    columns, left_out = dict[str, Written](), dict[str, str]()
    for name in (name for name in names if cells.fold(name) != cells.fold(question.target)):
        lacking = [key for key, site in sites.items() if name not in site.columns]
        pool = _Pool([site.columns[name] for site in sites.values() if name in site.columns], noise[1])
        chosen = LeftOut(f"it is lacking or withheld at {listing(lacking)}") if lacking else _choose(name, pool, order)
        if isinstance(chosen, LeftOut):
            events.warn("note", f"left out the column {name}: {chosen.reason}")
            left_out[name] = chosen.reason
        else:
            columns[name] = chosen
    if not columns:
        raise InputError("no column is left to learn from. Raise --epsilon, or write the study's file by hand.")
    data = DataDraft(question.target, _classes(target, question), None, ColumnsDraft(columns, left_out))
    schema = data.schema()
    learning = PrivateDraft(len(sites), rows, schema.input_shape[0], 1.0, _shares(target, schema), question.epsilon)
    spent = cost_of(question.epsilon).epsilon
    events.emit("note", f"each description cost ε = {spent:g}, which the study's {question.epsilon:g} will include")
    return file_text(data.with_rare_class_second(learning), learning, "Offer it with `steadfed hub submit`"), schema


class _Pool:
    """One column at all sites. `noise` is the deviation of a pooled count."""

    def __init__(self, sites: Sequence[NoisyColumn], noise: float) -> None:
        self.sites, self.noise = sites, noise
        self.looks: dict[Look, float] = {k: _total(site.looks.get(k, 0) for site in sites) for k in get_args(Look)}
        told = [(label, count) for site in sites for label, count in site.labels.items() if not cells.is_missing(label)]
        spelled = {cells.code(label): label for label, _ in sorted(told, key=lambda each: each[1])}
        witnesses = Counter(code for site in sites for code in set(map(cells.code, site.labels)) if code in spelled)
        self.levels = {spelled[code]: count for code, count in witnesses.most_common()}  # with how many sites tell each

    @property
    def commonest(self) -> Look | None:
        """Of the cells that hold something, unless it may be noise."""
        dates = sum(self.looks[look] for look in _DATES)
        merits: dict[Look, float] = {
            look: count for look, count in self.looks.items() if look not in (*_DATES, "missing")
        }
        merits["date"] = dates / math.sqrt(len(_DATES))
        best = max(merits, key=merits.__getitem__)
        return best if merits[best] > _SURE * self.noise else None

    def rows_with(self, label: str) -> float:
        code = cells.code(label)
        return _total(
            site.known.get(code, 0) + sum(count for told, count in site.labels.items() if cells.code(told) == code)
            for site in self.sites
        )


def _total(claims: Iterable[int]) -> float:
    """Among three or more, the outermost fifth at each end count as the next one in, so that liars cannot swamp it."""
    ordered = sorted(claims)
    cut = max(1, len(ordered) // 5) if len(ordered) > 2 else 0
    return float(sum(min(max(claim, ordered[cut]), ordered[-1 - cut]) for claim in ordered))


def _choose(name: str, pool: _Pool, order: DateOrder | None) -> Written | LeftOut:
    if names_people(name):
        return IDENTIFIER
    match pool.commonest:
        case "number":
            return "number"
        case "date":
            return _date(pool, order)
        case "label":
            levels = cells.in_order(list(pool.levels)[:ALWAYS_LISTED])
            complete = len(levels) > 1 and sum(map(pool.rows_with, levels)) >= _LISTED * pool.looks["label"]
            return Category(levels=levels, hashed=0 if complete else _HASHED)
        case "unit":
            return LeftOut("its numbers have a unit; to use it, list it as a number and give data.notation.units")
        case "text":
            return LeftOut("it is free text")
        case _:
            return LeftOut("it is empty, or noise hides what it holds; to use it, list it under columns")


def _date(pool: _Pool, order: DateOrder | None) -> Date | LeftOut:
    lead = pool.looks["dmy"] - pool.looks["mdy"]
    if order is None and abs(lead) > _SURE * math.sqrt(2) * pool.noise:
        order = "dmy" if lead > 0 else "mdy"
    if order is None and pool.looks["date"] < sum(pool.looks[look] for look in _DATES) / 2:
        return LeftOut("noise hides whether its dates are day-first; to use it, pass --date-order")
    return Date(order=order, range=_PERIOD, season=2, weekday=False)


def _classes(target: _Pool, question: Question) -> Classes | None:
    """None for regression."""
    if question.classes or question.task == "regression":
        return question.classes
    counts = {label: target.rows_with(label) for label in known_labels(question)}
    numeric, least = target.commonest == "number", _SURE * target.noise
    digits = [label for label in USUAL_CLASSES[-1] if counts[label] > least]
    if numeric and not question.task and 2 * sum(map(counts.__getitem__, digits)) < target.looks["number"]:
        events.emit("note", f"{question.target} looks like a target for regression; --task says otherwise")
        return None
    found = [label for label, sites in target.levels.items() if sites > 1 or len(target.sites) < 3]
    pair = max(USUAL_CLASSES[:-1], key=lambda pair: sum(map(counts.__getitem__, pair)))
    found += digits if numeric else pair if 2 * sum(map(counts.__getitem__, pair)) > target.looks["label"] else ()
    if len(found) < 2:
        raise InputError(
            f"noise hides the classes of {question.target}. Give them with --classes, or set --task regression."
        )
    events.warn(
        "note",
        f"the classes that stand out of the noise are {listing(cells.in_order(found))}. A site leaves out its rows of "
        "any other, so if there are more, add them to the file",
    )
    return cells.in_order(found)


def _shares(target: _Pool, schema: Schema) -> list[float] | None:
    if schema.classes is None:
        return None
    rows = [1.0] * len(schema.classes)
    for label, index in schema.class_of_label.items():
        rows[index] += max(0.0, target.rows_with(label))
    return [each / sum(rows) for each in rows]
