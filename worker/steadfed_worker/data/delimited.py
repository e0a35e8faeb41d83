"""Reads CSV and its relatives as people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_runtime import events
from steadfed_runtime.text import read_text
from steadfed_worker.data.header import WITHIN, Line, Row, Wanted, find_header
from steadfed_worker.data.records import assemble
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_limits import MAX_BYTES, MAX_CELLS, check_cells

_SEPARATORS = ",;\t|"
_SAMPLE = 2**21  # characters


def read_delimited(path: Path, wanted: Wanted) -> Table:
    text = read_text(path, MAX_BYTES)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES + 2))
    separator = _separator(text[:_SAMPLE], wanted)
    if separator == " ":
        check_cells(path, sum(1 for _ in islice(re.finditer(r'"[^"]*"|\S+', text), MAX_CELLS + 1)))
        text = _single_spaced(text)
    check_cells(path, text.count(separator) * (separator != " ") + text.count("\n"))
    return assemble(path, _lines(path, _with_row_names(text, separator), separator), wanted, separator)


def _separator(start: str, wanted: Wanted) -> str:
    """The one that splits off the wanted column's name in the widest header, or else gives rows of one width."""
    tops = {separator: _top(start, separator) for separator in _SEPARATORS}
    tops[" "] = _top(_single_spaced(start), " ")

    def fit(separator: str) -> tuple[bool, bool, int, bool]:
        top = tops[separator]
        at = find_header(top, wanted)
        below = top if at is None else top[at + 1 :]
        width, count = Counter(map(len, below)).most_common(1)[0] if below else (0, 0)
        regular = width > 1 and 2 * count > len(below)
        if separator == " ":  # any sentence has spaces, so they need more proof, and come last
            named = at is not None and regular and abs(len(top[at]) - width) <= 1
            return named, False, width * regular, False
        return (False, regular, width * regular, False) if at is None else (True, True, len(top[at]), width == 1)

    return max(tops, key=fit)


def _top(text: str, separator: str) -> list[Row]:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return list(islice((row for row in rows if "".join(row).strip()), WITHIN))


def _single_spaced(text: str) -> str:
    """Columns that are lined up by spaces and tabs, without the `#` that numpy puts before the header."""
    lines = (line.strip() for line in io.StringIO(text.replace("\t", " ").replace("\xa0", " ")))
    return "\n".join(lines).removeprefix("# ")


def _with_row_names(text: str, separator: str) -> str:
    """R writes a quoted number before each row, and by default nothing above those numbers."""
    start = text[:_SAMPLE]
    if re.match(rf'"[^\n]*\n"\d+"{re.escape(separator)}', start):
        header, *rows = _top(start, separator)
        if all(len(row) == len(header) + 1 and row[-1] and row[0].isdigit() for row in rows[:-1] or rows):
            return f'""{separator}{text}'
    return text


def _lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    # read_text lets no NUL through, so this last line ends up in a cell only if a quote is left open.
    reader = csv.reader(io.StringIO(f"{text}\n\0"), delimiter=separator, skipinitialspace=True)
    number = 1
    for row in reader:
        if row == ["\0"]:
            return
        if row and row[-1].endswith("\0"):
            raise InputError(f"{path}, line {number}: a quote is opened and never closed. Close it.")
        if reader.line_num > number and len(row) > 1 and separator != " ":
            _check_quotes(path, number, row, separator)
        yield number, row
        number = reader.line_num + 1


def _check_quotes(path: Path, number: int, row: Row, separator: str) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    lines = separator.join(row).split("\n")
    if all(line.count(separator) == len(row) - 1 for line in lines):
        events.warn(
            "note",
            f"{path}, line {number}: a quote joins {len(lines)} lines into one row, though each looks like a row of "
            "its own. If they are, remove the quote",
        )
