"""A table's columns by name, as numbers or labels, with errors that name the line."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import suggest
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal

_LARGEST = 1e30


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    columns: list[Sequence[str]]
    lines: list[int]
    # What `1,234` means if nothing else in the file tells.
    likely_decimal: Decimal | None = None

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def _by_name(self) -> dict[str, Sequence[str]]:
        return {cells.fold(name): column for name, column in zip(self.names, self.columns, strict=True)}

    def has(self, name: str) -> bool:
        return cells.fold(name) in self._by_name

    def column(self, name: str) -> Sequence[str]:
        if not self.has(name):
            advice = suggest(name, self.names) if len(self.names) <= 12 else f"It has {listing(self.names)}."
            raise InputError(f"{self.path} has no column {name}. {advice}")
        return self._by_name[cells.fold(name)]

    def select(self, keep: Sequence[bool]) -> "Table":
        rows = [row for row, kept in enumerate(keep) if kept]
        columns: list[Sequence[str]] = [[column[row] for row in rows] for column in self.columns]
        return Table(self.path, self.names, columns, [self.lines[row] for row in rows], self.decimal)

    def complaint(self, name: str, cell: str, problem: str) -> InputError:
        line = self.lines[self.column(name).index(cell)]
        return InputError(f"{self.path}, line {line}: column {name} has {cell[:40]!r}, {problem}")

    @cached_property
    def decimal(self) -> Decimal:
        total: Counter[Decimal] = Counter()
        doubt = None
        for name, column in zip(self.names, self.columns, strict=True):
            votes, ambiguous = cells.decimal_votes(dict.fromkeys(column[:5000]))
            total.update(votes)
            doubt = doubt or (ambiguous and (name, ambiguous))
        if total.total():
            return total.most_common(1)[0][0]
        if doubt and self.likely_decimal is None:
            problem = "whose comma could mark decimals or thousands. Save the numbers without separators."
            raise self.complaint(*doubt, problem)
        return self.likely_decimal if doubt and self.likely_decimal else Decimal.POINT

    def _plain_numbers(self, name: str) -> NDArray[np.float64] | None:
        """The quick way, for a column with nothing but clean numbers."""
        column = self.column(name)
        try:
            values = np.fromiter(map(float, column), np.float64, len(column))
        except ValueError:
            return None
        plain = self.decimal is Decimal.POINT and (np.abs(values) <= _LARGEST).all() and "_" not in "".join(column)
        return values if plain else None

    def count_kinds(self, name: str) -> tuple[int, int]:
        """How many of a column's cells are numbers, and how many are other text."""
        if self._plain_numbers(name) is not None:
            return len(self), 0
        numbers = texts = 0
        for cell, count in Counter(self.column(name)).items():
            if any(cells.number(cell, decimal) is not None for decimal in Decimal):
                numbers += count
            elif not cells.is_missing(cell, among_numbers=True):
                texts += count
        return numbers, texts

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN where a value is missing."""
        if (plain := self._plain_numbers(name)) is not None:
            return plain
        column = self.column(name)
        values: dict[str, float] = {}
        for cell in dict.fromkeys(column):
            value = cells.number(cell, self.decimal)
            if value is None and not cells.is_missing(cell, among_numbers=True):
                raise self.complaint(
                    name, cell, "which is not a number like the others. Correct it, or leave the cell empty."
                )
            if value is not None and abs(value) > _LARGEST:
                raise self.complaint(name, cell, "which is too large to train on. Correct or rescale it.")
            values[cell] = np.nan if value is None else value
        return np.fromiter(map(values.__getitem__, column), np.float64, len(column))

    def labels(self, name: str) -> list[str | None]:
        """None where a value is missing."""
        column = self.column(name)
        values = {cell: None if cells.is_missing(cell) else cells.label(cell, self.decimal) for cell in set(column)}
        return [values[cell] for cell in column]
