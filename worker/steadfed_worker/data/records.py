"""Tells a table's records from its title, comments, repeated headers, totals and footnotes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data.cells import fold
from steadfed_worker.data.header import WITHIN, Line, Row, Wanted, find_header, is_empty, no_header, value_of
from steadfed_worker.data.table import Table
from steadfed_worker.data.totals import TOTAL, without_totals

_REMARK = re.compile(r"\s*([#*†(\[©]|//|--|```)|.*(: |:$)")
_RULE = re.compile(r"[-=+: ]*[-=]{3}[-=+: ]*")


def assemble(path: Path, lines: Iterable[Line], wanted: Wanted, separator: str = "") -> Table:
    """A table from numbered rows of cells."""
    rows = list(lines)
    starts = list(islice((index for index, (_, row) in enumerate(rows) if not is_empty(row)), 2 * WITHIN))
    if not starts:
        raise InputError(f"{path} is empty. It needs a header row, and rows of data.")
    top = [rows[index][1] for index in starts]
    if (at := find_header(top, wanted)) is not None:
        (header_line, header), body = rows[starts[at]], rows[starts[at] + 1 :]
    else:
        header_line, header, body = 1, _given_header(path, top, wanted), rows
    named = named_columns(f"{path}, line {header_line}", header)
    width = named[-1] + 1
    body = _records(path, body, header, width, wanted)
    if len(named) > 1:
        body = without_totals(path, _without_footnotes(path, body, header, width, wanted))
    if not body:
        raise InputError(f"{path} has a header but no rows. Add data, or leave this site out.")
    for number, row in body:
        if len(row) < width or (len(row) > len(header) and not is_empty(row[len(header) :])):
            raise InputError(
                f"{path}, line {number}: this row has {len(row)} cells, but the header has {len(header)}. "
                "Give every row one cell for each column, and quote cells that contain the separator."
            )
    columns = list(zip(*(row for _, row in body), strict=False))
    names = [str(header[index]).strip() for index in named]
    separator = "\n" if separator and len(header) == 1 else separator  # one column shows none
    return Table(path, names, [columns[index] for index in named], [number for number, _ in body], separator)


def named_columns(where: str, header: Sequence[str]) -> list[int]:
    """The places of the columns that have a name. pandas makes one up for its index."""
    named = [
        i for i, name in enumerate(header) if name.strip() and not name.startswith(("Unnamed: ", "__index_level_"))
    ]
    if not named:
        raise InputError(f"{where}: no column has a name. Name them.")
    if twice := [name for name, count in Counter(fold(header[index]) for index in named).items() if count > 1]:
        raise InputError(f"{where}: two columns are named {twice[0]}. Rename one.")
    return named


def _given_header(path: Path, top: list[Row], wanted: Wanted) -> Row:
    """Rows to predict may lack the columns that the model does not use, the target among them."""
    header = list(wanted.header or ())
    used = set(map(fold, wanted.others))
    width = Counter(map(len, top)).most_common(1)[0][0]
    if len(header) == width or (len(header) == width - 1 and not any(row[-1].strip() for row in top)):
        return header
    if wanted.every_record and len(inputs := [name for name in header if fold(name) in used]) == width:
        return inputs
    raise no_header(path, top, wanted)


def _records(path: Path, body: list[Line], header: Row, width: int, wanted: Wanted) -> list[Line]:
    """Without comments, repeats of the header, rules, and empty rows unless they count."""
    names = list(map(fold, header[:width]))
    known = set(names) - {""}
    suspects = {cell for cell in {row[width - 1] for _, row in body if len(row) >= width} if _may_be(cell, known)}
    kept: list[Line] = []
    passed: list[int] = []
    for line in body:
        number, row = line
        if is_empty(row):
            if wanted.every_record and (len(row) >= width or width == 1):
                kept.append((number, [""] * width))
        elif row[0].startswith("#") and _is_comment(row, header, width):
            passed.append(number)
        elif len(row) < width or row[width - 1] not in suspects:
            kept.append(line)
        elif (folded := list(map(fold, row[:width]))) == names or all(map(_RULE.fullmatch, filter(None, folded))):
            passed.append(number)
        elif len(known) > 2 and set(folded) - {""} == known:
            raise InputError(f"{path}, line {number}: the header comes again in another order. Split the file there.")
        else:
            kept.append(line)
    while kept and is_empty(kept[-1][1]):
        kept.pop()
    if passed and wanted.every_record:
        events.warn("note", f"{path}, line {passed[0]}: comments and repeated headers are not counted as rows")
    return kept


def _may_be(cell: str, names: set[str]) -> bool:
    """Whether a cell could belong to a repeated header or a rule. Most cells end in a digit, and take no folding."""
    return (
        cell in names
        if cell.isascii() and cell[:1].isdigit() and cell[-1].isdigit()
        else (fold(cell) in names or bool(_RULE.fullmatch(cell[:100])))
    )


def _is_comment(row: Row, header: Row, width: int) -> bool:
    if width == 1:
        return row[0].startswith("# ")
    return len(row) == 1 or (row[0].startswith("# ") and not width <= len(row) <= len(header))


def _without_footnotes(path: Path, body: list[Line], header: Row, width: int, wanted: Wanted) -> list[Line]:
    """Drops the last lines while each is a remark, not a record with few cells filled."""
    end = len(body)
    while end and (is_empty(body[end - 1][1][1:]) or len(body[end - 1][1]) < width):
        end -= 1
    seen = {fold(cell) for cell in {row[0] for _, row in body[:end]}} if end < len(body) else set()
    numeric = 2 * sum(value_of(cell) is not None for cell in islice(seen, 1000)) > min(len(seen), 1000)
    is_target = fold(header[0]) == fold(wanted.anchor) and not wanted.every_record

    def is_footnote(row: Row) -> bool:
        first = row[0]
        if not is_empty(row[1:]):
            return bool(_REMARK.match(first))
        if value_of(first) is not None and (len(row) >= width or cells.number(first) is not None):
            return False
        if len(row) < width:
            return True
        if fold(first) in seen or cells.is_missing(first, among_numbers=True):
            return False
        wordy = len(first.split()) > 1 + max((len(cell.split()) for cell in seen), default=0)
        return numeric or is_target or wordy or bool(_REMARK.match(first) or TOTAL.fullmatch(fold(first)))

    kept = len(body)
    while kept > end and (is_empty(body[kept - 1][1]) or is_footnote(body[kept - 1][1])):
        kept -= 1
    if notes := [number for number, row in body[kept:] if not is_empty(row)]:
        more = f", with the {len(notes) - 1} after it" if len(notes) > 1 else ""
        events.warn("note", f"{path}, line {notes[0]}: left out{more}, as it looks like a footnote")
    return body[:kept]
