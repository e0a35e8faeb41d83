"""A table's columns by name, as numbers or labels, with errors that name the line."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import suggest
from steadfed_core.settings.notation import Notation
from steadfed_runtime import events
from steadfed_worker.data import cells, decimal_marks, labels
from steadfed_worker.data.cells import Decimal
from steadfed_worker.data.decimal_marks import Evidence

_LARGEST = 1e30


@dataclass(frozen=True)
class Table:
    """Every cell is text. A typed file's values are as `cells.written` gives them."""

    path: Path
    names: list[str]
    columns: list[Sequence[str]]
    lines: list[int]
    separator: str = ""  # of a text file
    usual_mark: Decimal | None = None  # of its format, for when nothing else tells
    notation: Notation = field(default_factory=Notation)
    numeric: Collection[str] | None = None  # the columns that will be read as numbers, if that is known yet
    _evidence: dict[str, Evidence] = field(default_factory=dict, repr=False)  # shared with every copy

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
        for name in self.names:  # the rows that go may be those that show the decimal mark
            self._evidence_in(name)
        columns: list[Sequence[str]] = [list(compress(column, keep)) for column in self.columns]
        return replace(self, columns=columns, lines=list(compress(self.lines, keep)))

    def _place(self, name: str, cell: str) -> str:
        column = self.column(name)
        line = f", line {self.lines[column.index(cell)]}" if cell in column else ""
        return f"{self.path}{line}: column {name} has {cell[:40]!r}"

    def complaint(self, name: str, cell: str, problem: str) -> InputError:
        return InputError(f"{self._place(name, cell)}, {problem}")

    def _evidence_in(self, name: str) -> Evidence:
        if (key := cells.fold(name)) not in self._evidence:
            self._evidence[key] = Evidence.of(name, self.column(name))
        return self._evidence[key]

    @cached_property
    def evidence(self) -> Evidence:
        """What the numeric columns show of the file's decimal mark."""
        wanted = set(map(cells.fold, self.names if self.numeric is None else self.numeric))
        return Evidence.joined(self._evidence_in(name) for name in self.names if cells.fold(name) in wanted)

    @property
    def all_evidence(self) -> Evidence:
        return Evidence.joined(map(self._evidence_in, self.names))

    @cached_property
    def decimal(self) -> Decimal:
        """The mark that the file's own numbers show; or if they could be read either way, the notation's."""
        if self.evidence.mark is not None:
            return self.evidence.mark
        elsewhere = self.all_evidence.mark
        if self.evidence.doubt is None:
            return elsewhere or Decimal.POINT
        name, cell = self.evidence.doubt
        mark = decimal_marks.resolve(cell, self.notation.decimal, elsewhere, self.separator)
        if mark is None and self.notation.decimal is None:
            mark = self.usual_mark
        if mark is None and self.notation.decimal is None:
            advice = "Save the numbers without separators, or set data.notation.decimal to point or comma."
            raise self.complaint(name, cell, f"whose comma could mark decimals or thousands. {advice}")
        if mark is None:
            raise self.complaint(
                name,
                cell,
                "which could have decimals or thousands: the file's other columns do not have the decimal mark that "
                "the federation uses. Write this number without a thousands separator, or with one more decimal.",
            )
        commas = self.notation.decimal not in (None, "point") or elsewhere is Decimal.COMMA or "," in cell
        if commas or (self.separator == ";" and elsewhere is None):
            self._note_reading(name, cell, mark)
        return mark

    def _note_reading(self, name: str, cell: str, mark: Decimal) -> None:
        value = cells.number(cells.split_unit(cell)[0], mark)
        events.warn("note", f"{self._place(name, cell)}, which could have decimals or thousands; read as {value:g}")

    def unit(self, name: str) -> str:
        """What the notation says that this column's numbers carry; empty if nothing."""
        return self._units.get(cells.fold(name), "")

    @cached_property
    def _units(self) -> dict[str, str]:
        return {cells.fold(name): cells.fold(unit) for name, unit in self.notation.units.items()}

    def _plain_numbers(self, name: str) -> NDArray[np.float64] | None:
        """The quick way, for a column with nothing but clean numbers."""
        column = self.column(name)
        joined = "".join(column)
        commas = self._evidence_in(name).mark is Decimal.COMMA and "." not in joined and self.decimal is Decimal.COMMA
        texts = (cell.replace(",", ".") for cell in column) if commas else column
        try:
            values = np.fromiter(map(float, texts), np.float64, len(column))
        except ValueError:
            return None
        plain = "_" not in joined and ("." not in joined or self.decimal is Decimal.POINT)
        return values if plain and (np.abs(values) <= _LARGEST).all() else None

    def count_kinds(self, name: str) -> tuple[int, int]:
        """How many of a column's cells are numbers, and how many are other text."""
        if name not in self._kinds:
            self._kinds[name] = self._count_kinds(name)
        return self._kinds[name]

    @cached_property
    def _kinds(self) -> dict[str, tuple[int, int]]:
        return {}

    def _count_kinds(self, name: str) -> tuple[int, int]:
        if self._plain_numbers(name) is not None:
            return len(self), 0
        numbers = texts = 0
        own = self.unit(name)
        for cell, count in Counter(self.column(name)).items():
            digits, unit = cells.split_unit(cell) if own else (cell, "")
            if unit in ("", own) and any(cells.number(digits, decimal) is not None for decimal in Decimal):
                numbers += count
            elif not cells.is_missing(cell, among_numbers=True):
                texts += count
        return numbers, texts

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN where a value is missing. A unit is left off: 45% is 45."""
        own = self.unit(name)
        if own != "%" and (plain := self._plain_numbers(name)) is not None:
            return plain
        column = self.column(name)
        values: dict[str, float] = {}
        bare: list[str] = []
        marked = False
        for cell in dict.fromkeys(column):
            value, unit = cells.number(cell, self.decimal), ""
            if value is None:
                digits, unit = cells.split_unit(cell)
                value = cells.TRUTHS.get(cells.fold(cell), cells.number(digits, self.decimal))
            if value is None and cells.is_missing(digits, among_numbers=True):
                if cells.fold(cell) in cells.SPREADSHEET_ERRORS:
                    events.warn("note", f"{self._place(name, cell)}, read as missing")
                values[cell] = np.nan
                continue
            if not own and not marked and cells.is_currency(unit):
                own = unit
            self._check_number(name, cell, value, unit, own)
            assert value is not None
            values[cell], marked = value, marked or bool(unit)
            if value and not unit:
                bare.append(cell)
        if bare and own and not cells.is_currency(own):
            values |= self._in_unit(name, {cell: values[cell] for cell in bare}, mixed=marked)
        if self.separator == "," and self.evidence.mark is Decimal.COMMA:
            shown = self._evidence_in(name)
            if shown.doubt and not shown.has_commas:
                self._note_reading(*shown.doubt, Decimal.COMMA)
        return np.fromiter(map(values.__getitem__, column), np.float64, len(column))

    def _check_number(self, name: str, cell: str, value: float | None, unit: str, own: str) -> None:
        if value is not None and unit and unit != own and (own or unit == "%"):
            problem = f"but its other numbers are {f'in {own}' if own else 'plain'}. Write them all in one way."
            raise self.complaint(name, cell, problem)
        if value is None and any(cells.number(cells.split_unit(cell)[0], each) is not None for each in Decimal):
            mark = "point" if self.decimal is Decimal.POINT else "comma"
            raise self.complaint(name, cell, f"but the file's other numbers have a decimal {mark}. Use one mark.")
        if value is None or unit not in ("", own):
            problem = "which is not a number like the others. Correct it, or leave the cell empty."
            raise self.complaint(name, cell, problem)
        if abs(value) > _LARGEST:
            raise self.complaint(name, cell, "which is too large to train on. Correct or rescale it.")

    def _in_unit(self, name: str, bare: dict[str, float], *, mixed: bool) -> dict[str, float]:
        """Numbers that lack their column's unit. A spreadsheet shows 45% but stores 0.45."""
        own, first = self.unit(name), next(iter(bare))
        fractions = own == "%" and float(np.median(np.abs(list(bare.values())))) <= 1
        if fractions and not self.separator:
            events.warn("note", f"{self._place(name, first)}, read as {100 * bare[first]:g}%")
            return {cell: float(f"{100 * value:.15g}") for cell, value in bare.items()}
        if fractions or (mixed and own != "%"):
            raise self.complaint(name, first, f"but its other numbers are in {own}. Write them all in one way.")
        return {}

    def labels(self, name: str) -> list[str | None]:
        """None where a value is missing. To match a column with given labels, use `positions`."""
        column = self.column(name)
        found = labels.tell_apart((cell for cell in dict.fromkeys(column) if not cells.is_missing(cell)), self.decimal)
        return list(map(found.get, column))

    def positions(self, name: str, known: Sequence[str]) -> NDArray[np.int64]:
        """Where each cell stands among the `known` labels; -1 if it is missing or none of them."""
        column = self.column(name)
        present = [cell for cell in dict.fromkeys(column) if not cells.is_missing(cell)]
        found = labels.find(present, known, f"{self.path}, column {name}", self.decimal)
        return np.fromiter((found.get(cell, -1) for cell in column), np.int64, len(column))
