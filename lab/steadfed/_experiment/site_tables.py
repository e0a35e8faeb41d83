"""Tables whose rows belong to sites, so that each site can be asked for a summary of its own."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from steadfed_worker.data.summaries import Sites
from steadfed_worker.data.table import Table

T = TypeVar("T")

_MOST_VOICES = 200  # a table's further sites share these, which bounds the time


class SiteTables:
    """Each table is one site, unless `client_column` says whose each row is."""

    def __init__(self, tables: Sequence[Table], client_column: str | None) -> None:
        self.tables, self.client_column = tables, client_column
        self._sites = [_sites_of(table, client_column) for table in tables]

    def ask(self, summarise: Callable[[Table, Sites], Sequence[T]]) -> dict[str, T]:
        """Each site's answer, under a name for messages."""
        answers: dict[str, T] = {}
        for table, sites in zip(self.tables, self._sites, strict=True):
            for index, answer in enumerate(summarise(table, sites)):
                answers[table.path.name + (f" (site {index + 1})" if len(sites) > 1 else "")] = answer
        return answers


def _sites_of(table: Table, client_column: str | None) -> Sites:
    if client_column is None:
        return [np.arange(len(table))]
    numbers: dict[str | None, int] = {}
    owners = np.array([numbers.setdefault(label, len(numbers)) % _MOST_VOICES for label in table.labels(client_column)])
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
