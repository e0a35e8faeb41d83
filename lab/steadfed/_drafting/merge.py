"""The hub's half of a draft: the file that `init` would write, from the sites' descriptions.

Whatever changes how everyone's rows are read goes by most of the sites, and a note names those that disagree. It takes
three sites to outvote a liar.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from steadfed._drafting.description import ColumnDescription, Description, Question
from steadfed._drafting.noisy_merge import merge_noisy
from steadfed._drafting.screening import common_columns, screened
from steadfed._experiment.draft import DataDraft, file_text
from steadfed._experiment.draft_columns import choose_columns
from steadfed._experiment.draft_learning import LearningDraft
from steadfed._experiment.draft_pretrained import for_text, reads_text
from steadfed._experiment.survey import IDENTIFIER
from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.category import ALWAYS_LISTED, LabelSummary
from steadfed_core.columns.choice import ColumnSummary, LeftOut, UnsettledOrderError, choose_date
from steadfed_core.columns.target import TargetSummary
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.notation import Notation
from steadfed_core.settings.schema import Classes, Schema
from steadfed_runtime import events
from steadfed_worker.data import cells, labels
from steadfed_worker.data.table_formats import number_columns

_Claim = TypeVar("_Claim", bound=Hashable)

_MOST_ROWS = 4  # times the next largest site's
_MOST_LEVELS = 2  # times those of the site with the next most
_FEWEST_LEVELS = 4
_MOST_ODD_COLUMNS = 20  # that one site can have named among those left out


def merge(
    answers: Mapping[str, bytes | None],
    question: Question,
    order: DateOrder | None = None,
    backbone: str | None = None,
    out: Path = Path(),
) -> tuple[str, Schema]:
    """The file's text, and its schema. It is for every site in `answers` that gave a description."""
    wanted = reads_text(backbone, question.epsilon)
    if question.epsilon is not None:
        return merge_noisy(answers, question, order)
    survey = DescribedSurvey(screened(answers, Description), question)
    classes, columns = survey.classes(), choose_columns(survey, order, text=wanted)
    numeric = number_columns(columns.columns, question.target if survey.regression else None)
    data = DataDraft(question.target, classes, survey.notation(numeric), columns)
    schema = data.schema()
    figures = [(site.unexplained, _shares(site.target, schema)) for site in survey.sites.values()]
    learning = for_text(LearningDraft.of(len(survey.sites), survey.rows, schema, figures), schema, backbone, out)
    text = file_text(data.with_rare_class_second(learning), learning, "Offer it with `steadfed hub submit`")
    return text, schema


class DescribedSurvey:
    def __init__(self, sites: Mapping[str, Description], question: Question) -> None:
        self.sites, self.target, self._classes = sites, question.target, question.classes
        task = question.task or ("classification" if question.classes else None)
        guesses = {name: site.task for name, site in sites.items()}
        self.regression = (task or _agreed(guesses, f"the task for {self.target}", "Say with --task")) == "regression"
        sizes = {name: site.rows for name, site in sites.items()}
        self.rows = sum(min(size, _MOST_ROWS * _next_largest(sizes)) for size in sizes.values())
        if self.rows < sum(sizes.values()):
            giant = max(sizes, key=sizes.__getitem__)
            events.warn("note", f"{giant} claims {sizes[giant]} rows, far more than any other site; fewer are counted")
        common = common_columns(sites)
        odd = [name for site in sites.values() for name in sorted(set(site.columns) - common)[:_MOST_ODD_COLUMNS]]
        self.names = sorted((name for name in {*common, *odd} if not self._is_target(name)), key=cells.fold)

    def _is_target(self, name: str) -> bool:
        return cells.fold(name) == cells.fold(self.target)

    def _described(self, name: str) -> dict[str, ColumnDescription]:
        return {key: site.target if self._is_target(name) else site.columns[name] for key, site in self.sites.items()}

    def rules_out(self, name: str) -> LeftOut | None:
        if lacking := [key for key, site in self.sites.items() if name not in site.columns]:
            return LeftOut(f"it is lacking or withheld at {listing(lacking)}")
        described = self._described(name)
        if 2 * sum(each.identifier for each in described.values()) >= len(described):
            return IDENTIFIER
        looks = {site: each.summary.looks for site, each in described.items() if each.summary.looks != "empty"}
        advice = "A site that reads it otherwise may fail, until it corrects its table or the column is left out"
        if looks and _agreed(looks, f"what the column {name} holds", advice) == "labels":
            told = sum(described[site].summary.labels is not None for site in looks)
            if told < (2 if len(looks) > 2 and not any(each.few_levels for each in described.values()) else 1):
                return LeftOut("the sites hold its levels back")
        return None

    def summaries(self, name: str) -> Mapping[str, ColumnSummary]:
        described = self._described(name)
        found = {
            site: described[site].summary.model_copy(update={"labels": told})
            for site, told in _bounded(described).items()
        }
        return _in_one_order(found, name)

    def identifies(self, name: str, summaries: Mapping[str, ColumnSummary], *, numeric: bool) -> bool:
        return False  # each site has judged that for itself

    def spellings(self, name: str) -> dict[str, str]:
        ways = Counter(
            (label, each.spellings.get(label, label))
            for each in self._described(name).values()
            for label in (each.summary.labels.counts if each.summary.labels else ())
        )
        found: dict[str, str] = {}
        for (label, written), _ in ways.most_common():
            if written not in found.values():
                found.setdefault(label, written)
        return {label: found.get(label, label) for label in cells.in_order(labels.without_synonyms(found))}

    def missing_tests(self, name: str) -> list[tuple[float, int]]:
        return [test for each in self._described(name).values() if (test := each.missing_test)]

    def target_summaries(self) -> list[TargetSummary]:
        found = [site.tails for site in self.sites.values() if site.tails is not None]
        if not found:
            raise InputError(f"{self.target} is not a number at any site. Leave out --task.")
        return found

    def notation(self, numeric: list[str]) -> Notation | None:
        advice = "A site that writes otherwise may fail, until it corrects its table"
        units = {}
        for name in numeric:
            told = {site: each.unit for site, each in self._described(name).items() if each.summary.looks != "empty"}
            if told and (unit := _agreed(told, f"the unit of {name}", advice)):
                units[name] = unit
        marks = Counter(site.decimal for site in self.sites.values())  # a table's own numbers overrule it
        notation = Notation(decimal=next((m for m, n in marks.items() if 2 * n > marks.total()), None), units=units)
        return notation if notation.plain() else None

    def classes(self) -> Classes | None:
        """Unless they are given, those that two sites have: a class of one site's own would change everyone's task."""
        if self.regression:
            return None
        described = self._described(self.target)
        told = {site: set(each.counts) for site, each in _bounded(described).items() if each}
        if self._classes is not None:
            known = Schema(task="classification", classes=self._classes, shape=[1]).class_of_label
            for site, own in told.items():
                if stray := sorted(k for k, at in labels.find(own, list(known), site).items() if at < 0):
                    events.warn("note", f"{site} has {listing(stray)} as {self.target}, which --classes lacks")
            return self._classes
        written, seen = self.spellings(self.target), Counter(label for own in told.values() for label in own)
        lone = {site: only for site, own in told.items() if (only := {k for k in own if seen[k] == 1 and k in written})}
        ignored = set[str]().union(*lone.values())
        if len(told) < 3 or 2 * len(lone) > len(told) or len(seen) - len(ignored) < 2:
            lone, ignored = {}, set()
        for site, only in lone.items():
            events.warn(
                "note",
                f"only {site} has {listing(written[label] for label in cells.in_order(only))} as {self.target}. "
                "It cannot take part unless they are classes: if they are, give all the classes with --classes",
            )
        kept = set(labels.without_synonyms(label for label in seen if label not in ignored))
        if len(classes := [written.get(label, label) for label in cells.in_order(kept)]) < 2:
            raise InputError(
                f"the sites tell of {len(classes)} value{'s' * (len(classes) != 1)} of {self.target}, as they hold "
                "back what few rows share. Give the classes with --classes, or set --task regression."
            )
        return classes


def _agreed(claims: Mapping[str, _Claim], subject: str, advice: str) -> _Claim:
    """The commonest claim, with a note if there are others."""
    sides: dict[_Claim, list[str]] = {}
    for site, claim in claims.items():
        sides.setdefault(claim, []).append(site)
    ranked = sorted(sides, key=lambda claim: -len(sides[claim]))
    if len(ranked) > 1:
        said = "; ".join(f"{claim or 'none'} at {listing(sides[claim], 4)}" for claim in ranked)
        events.warn("note", f"the sites disagree on {subject}: {said}. {advice}")
    return ranked[0]


def _next_largest(claims: Mapping[str, int]) -> int:
    """The largest claim that one site alone cannot have made; among fewer than three, just the largest."""
    return sorted(claims.values())[-2 if len(claims) > 2 else -1]


def _bounded(described: Mapping[str, ColumnDescription]) -> dict[str, LabelSummary | None]:
    """Each site's levels, but not many more than any other site has.

    Where most sites have few levels, those that one holds back are taken to be among the ones that others tell.
    """
    told = {site: each.summary.labels for site, each in described.items()}
    most = _MOST_LEVELS * _next_largest({site: len(each.counts) if each else 0 for site, each in told.items()})
    few = 2 * sum(each.few_levels for each in described.values()) > len(described)
    most = max(_FEWEST_LEVELS, most)
    kept = {site: dict(Counter(each.counts).most_common(most)) for site, each in told.items() if each}
    few = few and len(set().union(*kept.values())) <= 2 * ALWAYS_LISTED
    return {
        site: each and LabelSummary(counts=kept[site], others=0 if few else each.rows - sum(kept[site].values()))
        for site, each in told.items()
    }


def _in_one_order(sites: dict[str, ColumnSummary], name: str) -> dict[str, ColumnSummary]:
    """Without the one site, if there is just one, whose dates keep the others' from having an order."""

    def settles(summaries: Mapping[str, ColumnSummary]) -> bool:
        try:
            choose_date(summaries, None)
        except UnsettledOrderError:
            return False
        return True

    if len(sites) < 3 or settles(sites):
        return sites
    rest = {odd: {site: each for site, each in sites.items() if site != odd} for odd in sites}
    if len(spoilers := [odd for odd in sites if settles(rest[odd])]) != 1:
        return sites
    events.warn(
        "note", f"{spoilers[0]} writes the dates of {name} unlike the others. It should write them like 2016-07-04"
    )
    return rest[spoilers[0]]


def _shares(target: ColumnDescription, schema: Schema) -> NDArray[np.float64]:
    """Of each class, among the rows whose label the site tells; equal if there are none."""
    rows = np.zeros(len(schema.classes or ()))
    if (told := target.summary.labels) is not None and schema.classes is not None:
        indices = list(schema.class_of_label.values())
        with events.muted():
            found = labels.find(told.counts, list(schema.class_of_label), "")
        for label, position in found.items():
            rows[indices[position]] += told.counts[label] * (position >= 0)
    rows += not rows.any()
    return rows / float(rows.sum())
