"""Finds a table's header among its first rows."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import suggest
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal, fold

Row = list[str]
Line = tuple[int, Row]  # with its number in the file

WITHIN = 50  # rows from the top


@dataclass(frozen=True)
class Wanted:
    """What a reader is to look for."""

    anchor: str  # a column that the table must have
    others: Sequence[str] = ()  # further columns that it should have
    header: Sequence[str] | None = None  # for a file without one
    every_record: bool = False  # whether results will be lined up with the file's rows, so that empty ones count
    topmost: bool = False  # whether the anchor is a stranger's choice, who could name a value to get its row

    def in_row(self, row: Row) -> bool:
        return fold(self.anchor) in map(fold, row)


def is_empty(row: Row) -> bool:
    return not "".join(row).strip()


def value_of(cell: str) -> float | None:
    """A cell's number under either decimal mark and any unit, for guesses about the layout."""
    digits = cells.split_unit(cell)[0]
    return next((value for mark in Decimal if (value := cells.number(digits, mark)) is not None), None)


def find_header(top: list[Row], wanted: Wanted) -> int | None:
    """The first row that names the anchor, unless it is only a title or a comment. None if there is no header."""
    if wanted.topmost:
        return _topmost_header(top, wanted)
    names = set(map(fold, wanted.others))
    having = [index for index, row in enumerate(top) if wanted.in_row(row)]
    matches = {index: len(names.intersection(map(fold, top[index]))) for index in having}
    best: int | None = None
    for index in having:
        better = best is None or matches[index] > matches[best]
        if best is not None and matches[index] == matches[best]:
            better = _is_title(top, best, index, wanted.anchor)
        if better and not _is_data(top, index, wanted.anchor):
            best = index
    return best


def _topmost_header(top: list[Row], wanted: Wanted) -> int | None:
    """The first row that is about as wide as the table under any separator, if it names the anchor and is no data."""
    width = max(2, int(0.75 * statistics.median(map(_filled, top)))) if top else 0
    for index, row in enumerate(top):
        if _filled([piece for cell in row for piece in re.split(r"[,;\t|]", cell)]) >= width:
            return index if wanted.in_row(row) and (not _numbers(row) or _names_numbers(top, index)) else None
    return None


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _place(row: Row, anchor: str) -> int:
    return list(map(fold, row)).index(fold(anchor))


def _numbers(row: Sequence[str]) -> dict[int, float]:
    return {place: value for place, cell in enumerate(row) if (value := value_of(cell)) is not None}


def _ranges_below(top: list[Row], index: int) -> dict[int, tuple[float, float]]:
    """The least and the greatest value of each column that is mostly numbers below a row."""
    below = [row for row in top[index + 1 :] if len(row) == len(top[index])]
    columns = (list(_numbers(column).values()) for column in zip(*below, strict=True))
    return {place: (min(each), max(each)) for place, each in enumerate(columns) if 2 * len(each) > len(below)}


def _names_numbers(top: list[Row], index: int) -> bool:
    """Whether a row has a word above a column of numbers, as a header does."""
    row = top[index]
    below = [other for other in top[index + 1 :] if len(other) == len(row)]
    return any(
        2 * len(_numbers([other[place] for other in below])) > len(below)
        for place, cell in enumerate(row)
        if value_of(cell) is None and not cells.is_missing(cell, among_numbers=True)
    )


def _is_title(top: list[Row], first: int, second: int, anchor: str) -> bool:
    """Of two rows that name the anchor. If the first is no title, the second has a value spelled like a column."""
    earlier, later = top[first], top[second]
    if earlier[0].startswith("# ") and not later[0].startswith("#") and not _numbers(later):
        return True
    if _filled(later) <= _filled(earlier):
        return False
    if _filled(earlier) == 1:
        return True
    if _place(later, anchor) == _place(earlier, anchor):
        return not _numbers(later) and (2 * _filled(earlier) <= _filled(later) or _names_numbers(top, second))
    return not _numbers(later) or 2 * _filled(earlier) <= _filled(later)


def _is_data(top: list[Row], index: int, anchor: str) -> bool:
    """Whether a row that names the anchor has numbers, and looks like the rows around it."""
    row, at = top[index], _place(top[index], anchor)
    numbers = _numbers(row)
    if not numbers:
        return False
    recurs = sum(len(other) == len(row) and fold(other[at]) == fold(anchor) for other in top) > 1
    if not (at in numbers or recurs) or _names_numbers(top, index):
        return False
    if any(len(other) == len(row) and _numbers(other[2:]) for other in top[:index]):
        return True
    if len(numbers) > 1 and all(b - a == 1 for a, b in pairwise(numbers.values())):
        return False  # years, or the names that pandas gives
    ranges = _ranges_below(top, index)
    inside = sum(place in ranges and ranges[place][0] <= value <= ranges[place][1] for place, value in numbers.items())
    return 2 * inside >= len(numbers)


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
