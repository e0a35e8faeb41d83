"""Reads Excel and OpenDocument spreadsheets."""

import io
from itertools import islice
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_runtime.text import read_bytes
from steadfed_worker.data import cells
from steadfed_worker.data.header import WITHIN, Row, Wanted, find_header
from steadfed_worker.data.records import assemble
from steadfed_worker.data.sheet_size import check_archive
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_limits import MAX_BYTES, check_cells

_Range = tuple[tuple[int, int], tuple[int, int]]  # the first and the last cell, each as row and column


def read_sheet(path: Path, wanted: Wanted) -> Table:
    """The one sheet that has the wanted column. A cell with an error, such as #DIV/0!, is empty."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

    raw = read_bytes(path, MAX_BYTES)
    check_archive(path, raw)
    having: dict[str, list[Row]] = {}
    first: list[Row] = []
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        for name in book.sheet_names:
            try:
                sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                merged = sheet.merged_cell_ranges or []
            except MergedCellsNotSupported:  # in OpenDocument
                sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
            check_cells(path, (sheet.total_height + 1) * (sheet.total_width + 1))
            rows = [list(map(cells.written, row)) for row in sheet.to_python(skip_empty_area=False)]
            places = list(islice((index for index, row in enumerate(rows) if any(row)), WITHIN))
            if (at := find_header([rows[index] for index in places], wanted)) is not None:
                _fill_merged(rows, merged, places[at])
                having[name] = rows
            first = first or rows
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet ({error}). Save it again, without a password."
        ) from None
    if len(having) > 1:
        raise InputError(
            f"{path} has a column {wanted.anchor} on the sheets {' and '.join(having)}. Keep one table in a file."
        )
    return assemble(path, enumerate(next(iter(having.values()), first), start=1), wanted)


def _fill_merged(rows: list[Row], ranges: list[_Range], header: int) -> None:
    """A cell that is merged down over several records shows its value in each, but stores it only in the first."""
    reached: dict[int, int] = {}
    for (top, left), (bottom, right) in sorted(ranges):
        if left == right and reached.get(left, header) < top < len(rows) and left < len(rows[top]):
            reached[left] = bottom
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left] if any(row) else ""
