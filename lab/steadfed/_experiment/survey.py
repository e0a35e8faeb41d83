"""What must be known of the sites' tables to choose how their columns are read."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from steadfed._experiment.identifiers import is_identifier, words_of
from steadfed._experiment.levels import has_codes, mixes_in_words
from steadfed._experiment.missingness import tests_by_site
from steadfed._experiment.schemas import column_names, spellings
from steadfed._experiment.site_tables import SiteTables
from steadfed_core.columns.choice import ColumnSummary, LeftOut
from steadfed_core.columns.target import TargetSummary
from steadfed_core.errors import listing
from steadfed_worker.data.summaries import summarise_column
from steadfed_worker.data.table import Table

IDENTIFIER = LeftOut("it looks like an identifier")

_CODE = re.compile(r"(^|[\W_])((?P<id>id)|code|zip|zipcode|postcode)$")
_FEWEST_SUBJECTS = 17
_SHARED_LEVELS = 0.02


class Survey(Protocol):
    """`init` answers from the tables themselves, and `hub draft` from the sites' descriptions."""

    target: str
    regression: bool
    rows: int
    names: list[str]  # without the target

    def rules_out(self, name: str) -> LeftOut | None: ...

    def summaries(self, name: str) -> Mapping[str, ColumnSummary]:
        """By site."""

    def identifies(self, name: str, summaries: Mapping[str, ColumnSummary], *, numeric: bool) -> bool: ...

    def spellings(self, name: str) -> dict[str, str]:
        """A column's labels in order, each as it is written."""

    def missing_tests(self, name: str) -> list[tuple[float, int]]: ...

    def target_summaries(self) -> list[TargetSummary]: ...


class TableSurvey:
    def __init__(self, sites: SiteTables, target: str, regression: bool) -> None:
        self._sites, self._tables, self.target, self.regression = sites, sites.tables, target, regression
        self.rows = sum(map(len, sites.tables))
        self.names = column_names(sites.tables, [target, *filter(None, [sites.client_column])])

    def rules_out(self, name: str) -> LeftOut | None:
        lacking = [table.path.name for table in self._tables if not table.has(name)]
        return LeftOut(f"it is not in {listing(lacking)}") if lacking else None

    def summaries(self, name: str) -> Mapping[str, ColumnSummary]:
        codes = bool(_CODE.search(words_of(name)))
        levels = mixes_in_words(self._tables, name) or has_codes(self._tables, name)
        return self._sites.ask(lambda table, rows: summarise_column(table, name, rows, codes=codes, levels=levels))

    def identifies(self, name: str, summaries: Mapping[str, ColumnSummary], *, numeric: bool) -> bool:
        code = _CODE.search(words_of(name))
        return is_identifier(self._tables, name, numeric=numeric) or (
            not numeric and _names_subjects(summaries, most_rows=10 if code and code["id"] else 3)
        )

    def spellings(self, name: str) -> dict[str, str]:
        return spellings(self._tables, name)

    def missing_tests(self, name: str) -> list[tuple[float, int]]:
        return tests_by_site(self._sites, name, self.target, regression=self.regression)

    def target_summaries(self) -> list[TargetSummary]:
        def summarise(table: Table, rows: Sequence[NDArray[np.intp]]) -> list[TargetSummary]:
            values = table.numbers(self.target)
            return [TargetSummary.of(values[each]) for each in rows]

        return list(self._sites.ask(summarise).values())


def _names_subjects(sites: Mapping[str, ColumnSummary], most_rows: int) -> bool:
    """Like a patient's number in a table of visits: each value has a few rows, all at one site."""
    reported = [site.labels.counts for site in sites.values() if site.labels is not None]
    seen_at = Counter(level for counts in reported for level in counts)
    rows = sum(sum(counts.values()) for counts in reported)
    shared = sum(count > 1 for count in seen_at.values())
    levels = len(seen_at)
    return levels >= _FEWEST_SUBJECTS and rows < most_rows * levels and shared <= _SHARED_LEVELS * levels
