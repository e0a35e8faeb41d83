"""Opens a table in any of the formats that we read."""

import io
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_runtime.text import read_bytes
from steadfed_worker.data.cells import Decimal
from steadfed_worker.data.delimited import Line, assemble, check_size, is_header, read_delimited
from steadfed_worker.data.table import Table

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", *_PARQUET, *_SPREADSHEETS)


def read_table(path: Path, anchor: str) -> Table:
    """`anchor` is a column that the table must have. Its row is the header; anything above is a title."""
    if path.is_file():
        check_size(path, size=path.stat().st_size)
    if path.suffix.lower() in _PARQUET:
        return assemble(path, _parquet_lines(path), anchor, Decimal.POINT)
    if path.suffix.lower() in _SPREADSHEETS:
        return assemble(path, _sheet_lines(path, anchor), anchor, None)
    return read_delimited(path, anchor)


def _text(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _parquet_lines(path: Path) -> Iterator[Line]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(read_bytes(path)))
        check_size(path, count=file.metadata.num_rows * file.metadata.num_columns)
        table = file.read()
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        columns = [[_text(value) for value in table[name].to_pylist()] for name in names]
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Save it again.") from None
    yield 0, names
    yield from enumerate(map(list, zip(*columns, strict=True)), start=1)


def _sheet_lines(path: Path, anchor: str) -> Iterator[Line]:
    """The one sheet that has the anchor."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name)
            check_size(path, count=sheet.total_height * sheet.total_width)
            sheets[name] = [[_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet ({error}). Save it again, without a password."
        ) from None
    having = [name for name, rows in sheets.items() if any(is_header(row, anchor) for row in rows[:50])]
    if len(having) > 1:
        raise InputError(
            f"{path} has a column {anchor} on the sheets {' and '.join(having)}. Keep one table in a file."
        )
    return enumerate(sheets[having[0]] if having else next(iter(sheets.values()), []), start=1)
