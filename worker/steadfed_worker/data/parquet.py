"""Reads Parquet. It names and types its columns, and every row is a record, so nothing is guessed."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadfed_core.errors import InputError
from steadfed_runtime.text import read_bytes
from steadfed_worker.data import cells
from steadfed_worker.data.header import Wanted
from steadfed_worker.data.records import named_columns
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_limits import MAX_BYTES, check_cells, check_text

_BATCH = 2**16  # rows


def read_parquet(path: Path, wanted: Wanted) -> Table:
    import pyarrow

    raw = read_bytes(path, MAX_BYTES)
    try:
        names, columns = _read(path, raw)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Save it again.") from None
    except (OverflowError, ValueError) as error:
        raise InputError(f"{path} has a value that cannot be read ({error}). Correct it.") from None
    if not columns[0]:
        raise InputError(f"{path} has a header but no rows. Add data, or leave this site out.")
    table = Table(path, names, columns, list(range(1, len(columns[0]) + 1)), usual_mark=cells.Decimal.POINT)
    table.column(wanted.anchor)
    return table


def _read(path: Path, raw: bytes) -> tuple[list[str], list[Sequence[str]]]:
    from pyarrow.parquet import ParquetFile

    about = ParquetFile(io.BytesIO(raw)).metadata
    chunks = [about.row_group(g).column(c) for g in range(about.num_row_groups) for c in range(about.num_columns)]
    check_cells(path, max(about.num_rows * about.num_columns, sum(chunk.num_values for chunk in chunks)))
    check_text(path, sum(max(0, chunk.total_uncompressed_size - 16 * chunk.num_values) for chunk in chunks))
    leaves = [about.schema.column(c) for c in range(about.num_columns)]
    check_text(path, about.num_rows * sum(leaf.length for leaf in leaves if leaf.length > 16))
    # A repeated text stays in its dictionary until it is measured. Delta encodings have none, so they go in
    # batches that would fit even if each value were as long as its whole column.
    delta = [chunk for chunk in chunks if any(name.endswith("_BYTE_ARRAY") for name in chunk.encodings)]
    texts = {leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"} - {c.path_in_schema for c in delta}
    longest = max((c.total_uncompressed_size for c in delta if "DELTA_BYTE_ARRAY" in c.encodings), default=1)
    file = ParquetFile(io.BytesIO(raw), read_dictionary=sorted(texts))
    header = file.schema_arrow.names
    named = named_columns(str(path), header)
    parts, size = [], 0
    for batch in file.iter_batches(max(16, min(_BATCH, MAX_BYTES // longest))):
        parts.append([batch.column(index) for index in named])
        size += sum(map(_text_size, parts[-1]))
        check_text(path, size)
    columns: list[Sequence[str]] = [[cell for part in parts for cell in _cells(part[i])] for i in range(len(named))]
    return [header[index].strip() for index in named], columns


def _text_size(array: Any) -> int:
    """The bytes of text in an array once every repeat is written out."""
    from pyarrow import ExtensionArray, compute, types

    kind = array.type
    if isinstance(array, ExtensionArray):
        return _text_size(array.storage)
    if types.is_struct(kind):
        return sum(map(_text_size, array.flatten()))
    if types.is_nested(kind):
        return _text_size(array.values)
    if types.is_dictionary(kind) and not types.is_primitive(kind.value_type):
        return int(compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return 0 if types.is_primitive(kind) or types.is_decimal(kind) else int(array.nbytes)


def _cells(array: Any) -> list[str]:
    import pyarrow
    from pyarrow import compute, types

    kind = array.type
    if types.is_dictionary(kind):
        used = compute.unique(array.indices)
        distinct = dict(zip(used.to_pylist(), _cells(array.dictionary.take(used)), strict=True))
        return [distinct[index] for index in array.indices.to_pylist()]
    if getattr(kind, "unit", None) == "ns":  # Python's own types end at microseconds
        if types.is_timestamp(kind):
            array = array.cast(pyarrow.timestamp("us", kind.tz), safe=False)
        else:
            array = array.cast(pyarrow.time64("us") if types.is_time(kind) else pyarrow.duration("us"), safe=False)
    stored = cells.Stored16 if types.is_float16(kind) else cells.Stored32 if types.is_float32(kind) else cells.Stored
    values = (array.cast(pyarrow.float64()) if types.is_floating(kind) else array).to_pylist()
    return [cells.written(value, stored) for value in values]
