"""Finds the rows that sum up those above them. A record may be named Total too, so the numbers decide."""

import math
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal, fold
from steadfed_worker.data.header import Line, Row, is_empty, value_of

TOTAL = re.compile(r"(grand )?totals?:?|sum:?")
_MEAN = re.compile(r"(mean|average|avg)\b.*")
_SUMMARY = re.compile(rf".*total.*|(sum|summe|somme|suma|gesamt|all|overall)\b.*|{_MEAN.pattern}")
_MOST_TRIES = 10  # a name that fails to sum up this often is a level


def without_totals(path: Path, body: list[Line]) -> list[Line]:
    firsts = Counter(row[0] for _, row in body)
    suspects = {cell for cell in firsts if not cell[:1].isdigit() and _SUMMARY.fullmatch(fold(cell[:60]))}
    foot = len(body)  # from here on, every row could be a summary
    while foot > max(0, len(body) - 5) and (body[foot - 1][1][0] in suspects or not body[foot - 1][1][0].strip()):
        foot -= 1
    kept: list[Line] = []
    since, failures = 0, 0
    for index, line in enumerate(body):
        number, row = line
        if index >= foot and row[0] in suspects:
            alone = firsts[row[0]] == 1
            total = any(_sums_up(row, kept, start, weakly=alone or since > 0) for start in {since, 0})
            total = total or (alone and _is_no_record(row, kept))
        elif index >= foot:
            total = len(kept) > 3 and _sums_up(row, kept, 0, weakly=False)
        elif row[0] in suspects and failures < _MOST_TRIES and not _MEAN.fullmatch(fold(row[0])):
            total = _sums_up(row, kept, since, weakly="subtotal" in fold(row[0]))
            failures += not total
        else:
            total = False
        if not total:
            kept.append(line)
            continue
        while kept and index >= foot and is_empty(kept[-1][1]):
            kept.pop()
        since = len(kept)
        events.warn("note", f"{path}, line {number}: left out, as it looks like a total")
    return kept


def _sums_up(row: Row, above: list[Line], start: int, *, weakly: bool) -> bool:
    """Whether most of a row's first few numbers sum up their columns from `start` on. One alone does so `weakly`."""
    places = list(islice((place for place, cell in enumerate(row) if value_of(cell)), 5))
    is_mean = bool(_MEAN.fullmatch(fold(row[0])))
    found = 0
    for place in places:
        column = [other[place] for _, other in above[start:] if place < len(other)]
        found += any(_matches(row[place], column, mark, is_mean=is_mean) for mark in Decimal)
    return 2 * found > len(places) and (found > 1 or weakly)


def _matches(cell: str, column: list[str], mark: Decimal, *, is_mean: bool) -> bool:
    claimed, *values = (cells.number(cells.split_unit(each)[0], mark) for each in (cell, *column))
    present = [value for value in values if value is not None]
    if not claimed or sum(map(bool, present)) < 2:
        return False
    return math.isclose(sum(present) / (len(present) if is_mean else 1), claimed, rel_tol=2e-3)


def _is_no_record(row: Row, above: list[Line]) -> bool:
    """Whether a row has a word among numbers; or is a Total that lacks a cell the others have, or dwarfs them."""
    sample = [other for _, other in above[-200:] if len(other) >= len(row) and not is_empty(other)]
    columns = list(zip(*sample, strict=False))[: len(row)]
    numeric = [2 * sum(value_of(cell) is not None for cell in column) > len(column) for column in columns]
    if not columns or numeric[0] or not TOTAL.fullmatch(fold(row[0])):
        return bool(columns) and numeric[0]
    lacks = any(not cell.strip() and all(map(str.strip, column)) for cell, column in zip(row, columns, strict=True))
    beyond = sum(
        (value_of(cell) or 0) > 2 * max(abs(value_of(other) or 0) for other in column)
        for cell, column, is_numeric in zip(row, columns, numeric, strict=True)
        if is_numeric
    )
    return lacks or 2 * beyond > sum(numeric)
