"""Opens a table in any of the formats that we read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from steadfed_core.settings.notation import Notation
from steadfed_core.settings.schema import Schema
from steadfed_runtime.text import TooLargeError
from steadfed_worker.data.delimited import read_delimited
from steadfed_worker.data.header import Wanted
from steadfed_worker.data.parquet import read_parquet
from steadfed_worker.data.sheets import read_sheet
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_limits import too_large

_READERS: dict[str, Callable[[Path, Wanted], Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".data"), read_delimited),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_sheet),
}
SUFFIXES = tuple(_READERS)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, wanted: Wanted | str) -> Table:
    """`wanted` names a column that the table must have. Its row is the header; anything above is a title."""
    read = _READERS.get(suffix_of(path), read_delimited)
    try:
        return read(path, Wanted(wanted) if isinstance(wanted, str) else wanted)
    except TooLargeError as error:
        raise too_large(path, error.size) from None


def read_under(path: Path, schema: Schema, *, with_target: bool) -> Table:
    """A table of a federation whose schema is settled. Without a target, its rows are to be predicted."""
    assert schema.columns is not None
    assert schema.target is not None
    notation, names = schema.notation or Notation(), list(schema.columns)
    wanted = Wanted(schema.target if with_target else names[0], names, notation.header, every_record=not with_target)
    numeric = number_columns(schema.columns, schema.target if schema.classes is None and with_target else None)
    return replace(read_table(path, wanted), notation=notation, numeric=numeric)


def number_columns(columns: Mapping[str, object], numeric_target: str | None) -> list[str]:
    names = [name for name, kind in columns.items() if getattr(kind, "kind", kind) == "number"]
    return names if numeric_target is None else [*names, numeric_target]
