"""Finds a table's header among its first rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import suggest
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal, fold

Row = list[str]

WITHIN = 50  # rows from the top


@dataclass(frozen=True)
class Wanted:
    """What a reader is to look for."""

    anchor: str  # a column that the table must have
    others: Sequence[str] = ()  # further columns that it should have
    header: Sequence[str] | None = None  # for a file without one
    every_record: bool = False  # whether results will be lined up with the file's rows, so that empty ones count

    def in_row(self, row: Row) -> bool:
        return fold(self.anchor) in map(fold, row)


def value_of(cell: str) -> float | None:
    """A cell's number under either decimal mark and any unit, for guesses about the layout."""
    digits = cells.split_unit(cell)[0]
    return next((value for mark in Decimal if (value := cells.number(digits, mark)) is not None), None)


def find_header(top: list[Row], wanted: Wanted) -> int | None:
    """The first row that names the anchor, unless it is only a title or a comment. None if there is no header."""
    names = set(map(fold, wanted.others))
    having = [index for index, row in enumerate(top) if wanted.in_row(row)]
    matches = {index: len(names.intersection(map(fold, top[index]))) for index in having}
    best: int | None = None
    for index in having:
        if (best is None or _outranks(top[index], top[best], wanted.anchor, matches[index] - matches[best])) and (
            not _is_data(top, index, wanted.anchor)
        ):
            best = index
    return best


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _place(row: Row, anchor: str) -> int:
    return list(map(fold, row)).index(fold(anchor))


def _outranks(later: Row, earlier: Row, anchor: str, more_matches: int) -> bool:
    """Whether the earlier row is a title. If it is not, the later has a value that is spelled like a column."""
    if more_matches:
        return more_matches > 0
    has_numbers = any(value_of(cell) is not None for cell in later)
    beneath = _place(later, anchor) == _place(earlier, anchor)
    if earlier[0].startswith("# ") and not later[0].startswith("#") and not has_numbers:
        return True
    if _filled(later) <= _filled(earlier) or (beneath and has_numbers and _filled(earlier) > 1):
        return False
    return 2 * _filled(earlier) <= _filled(later) or not (beneath or has_numbers)


def _is_data(top: list[Row], index: int, anchor: str) -> bool:
    """Whether a row that names the anchor has numbers, and looks like the rows around it."""
    row = top[index]
    numbers = {place: value for place, cell in enumerate(row) if (value := value_of(cell)) is not None}
    if not numbers:
        return False
    below = list(zip(*(other for other in top[index + 1 :] if len(other) == len(row)), strict=True))
    at = _place(row, anchor)
    if at not in numbers and not (below and fold(anchor) in map(fold, below[at])):
        return False
    outside = 0
    for place, column in enumerate(below):
        values = [value for cell in column if (value := value_of(cell)) is not None]
        if 2 * len(values) <= len(column):
            outside += place in numbers
        elif place in numbers:
            outside += not min(values) <= numbers[place] <= max(values)
        elif not cells.is_missing(row[place], among_numbers=True):
            return False  # a name above numbers
    if any(len(other) == len(row) and any(value_of(cell) is not None for cell in other[2:]) for other in top[:index]):
        return True
    counts_up = len(numbers) > 1 and all(b - a == 1 for a, b in pairwise(numbers.values()))
    return not counts_up and 2 * outside <= len(numbers)


def no_header(path: Path, top: list[Row], wanted: Wanted) -> InputError:
    widest = [cell.strip()[:40] for cell in max(top, key=_filled)]
    texts = [sum(value_of(cell) is None and not cells.is_missing(cell) for cell in row) for row in top]
    first = next(index for index, row in enumerate(top) if _filled(row) > 1 or len(widest) == 1 or row is top[-1])
    if wanted.header is not None:
        advice = f"Nor do its rows have the {len(wanted.header)} cells that data.notation.header names. Correct either."
    elif any(map(wanted.in_row, top)) or (len(top) > 1 and max(texts) <= min(texts[first:]) + 1 < len(widest) - 1):
        advice = (
            "Its first line seems to be data. Add a header line that names each column, or list the names in "
            "data.notation.header."
        )
    else:
        widest = [cell.strip()[:40] for cell in top[texts.index(max(texts))]]
        advice = suggest(wanted.anchor, widest) if len(widest) <= 12 else f"Its header seems to be: {listing(widest)}."
    return InputError(f"{path} has no header row with a column {wanted.anchor}. {advice}")
