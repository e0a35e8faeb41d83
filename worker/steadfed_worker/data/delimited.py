"""Reads CSV and its relatives as people save them."""

import contextlib
import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import suggest
from steadfed_runtime import events
from steadfed_runtime.text import read_text
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal, fold
from steadfed_worker.data.table import Table

Line = tuple[int, list[str]]

MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50


def check_size(path: Path, *, size: int = 0, count: int = 0) -> None:
    if size > MAX_BYTES or count > MAX_CELLS:
        found = f"{size / 1e6:,.0f} MB" if size > MAX_BYTES else f"{count:,} cells"
        raise InputError(
            f"{path} has {found}, but a table may have at most {MAX_BYTES / 1e6:.0f} MB and {MAX_CELLS:,} cells. "
            "Use fewer rows or columns, one table for each site, or an NPZ file."
        )


def read_delimited(path: Path, anchor: str) -> Table:
    text = read_text(path)
    check_size(path, size=len(text))

    def header_width(delimiter: str) -> tuple[bool, int]:
        start = [row for _, row in islice(_lines(path, text[: 2**20], delimiter, strict=False), _HEADER_WITHIN)]
        headers = [row for row in start if is_header(row, anchor)]
        return bool(headers), max(map(len, headers or start), default=0)

    delimiter = max(_DELIMITERS, key=header_width)
    check_size(path, count=text.count(delimiter) + text.count("\n"))
    lines = _lines(path, text, delimiter, strict=True)
    return assemble(path, lines, anchor, Decimal.COMMA if delimiter == ";" else None)


def _lines(path: Path, text: str, delimiter: str, *, strict: bool) -> Iterator[Line]:
    # read_text lets no NUL through, so this last line ends up in a cell only if a quote is left open.
    reader = csv.reader(io.StringIO(f"{text}\n\0"), delimiter=delimiter, skipinitialspace=True)
    number = 1
    with contextlib.suppress(csv.Error):
        for row in reader:
            if row == ["\0"]:
                return
            if row and row[-1].endswith("\0"):
                break
            yield number, row
            number = reader.line_num + 1
    if strict:
        raise InputError(f"{path}, line {number}: a quote is opened and never closed. Close it.")


def is_header(row: list[str], anchor: str) -> bool:
    return fold(anchor) in map(fold, row)


def assemble(path: Path, lines: Iterable[Line], anchor: str, likely_decimal: Decimal | None) -> Table:
    """A table from numbered rows of cells, without titles, empty rows, footnotes or unnamed columns."""
    filled = [(number, row) for number, row in lines if "".join(row).strip()]
    if not filled:
        raise InputError(f"{path} is empty. It needs a header row, and rows of data.")
    top = [row for _, row in filled[:_HEADER_WITHIN]]
    candidates = [index for index, row in enumerate(top) if is_header(row, anchor)]
    if not candidates:
        widest = [cell.strip() for cell in max(top, key=lambda row: sum(map(bool, row)))]
        advice = suggest(anchor, widest) if len(widest) <= 12 else f"Its header seems to be: {listing(widest)}."
        raise InputError(f"{path} has no header row with a column {anchor}. {advice}")
    at = max(candidates, key=lambda index: sum(map(bool, top[index])))
    header_line, header = filled[at]
    named = [index for index, name in enumerate(header) if name.strip() and not name.startswith("Unnamed: ")]
    names = [header[index].strip() for index in named]
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise InputError(f"{path}, line {header_line}: two columns are named {twice[0]}. Rename one.")
    body = [(number, row) for number, row in filled[at + 1 :] if row != header]
    body = _without_notes(path, body) if len(named) > 1 else body
    if not body:
        raise InputError(f"{path} has a header but no rows. Add data, or leave this site out.")
    width = named[-1] + 1
    for number, row in body:
        if len(row) < width or "".join(row[len(header) :]).strip():
            raise InputError(
                f"{path}, line {number}: this row has {len(row)} cells, but the header has {len(header)}. "
                "Give every row one cell for each column, and quote cells that contain the separator."
            )
    columns = list(zip(*(row for _, row in body), strict=False))
    return Table(path, names, [columns[index] for index in named], [number for number, _ in body], likely_decimal)


def _without_notes(path: Path, body: list[Line]) -> list[Line]:
    """Comments anywhere; and at the end, lines with one cell and a row of totals."""
    kept = [(number, row) for number, row in body if len(row) > 1 or not row[0].startswith("#")]
    while kept:
        number, row = kept[-1]
        is_note = not "".join(row[1:]).strip() and cells.number(row[0]) is None
        if not is_note and fold(row[0]).rstrip(":") not in ("total", "totals", "grand total", "sum"):
            break
        events.warn("note", f"{path}, line {number}: left out, as it looks like a footnote or a total")
        kept.pop()
    return kept
