"""Data frames, arrays and datasets, brought to the readers that files go through."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from steadfed._python import given
from steadfed_core.errors import InputError
from steadfed_core.settings.layout import Layout
from steadfed_worker.data.arrays import Arrays, Shape
from steadfed_worker.data.loaders.reading import read_custom


def is_table(rows: object) -> bool:
    return hasattr(rows, "iloc") or hasattr(rows, "__arrow_c_stream__") or isinstance(rows, Mapping)


def write_table(rows: Any, path: Path) -> None:
    """A frame's index is no column."""
    try:
        table = pyarrow.Table.from_pandas(rows, preserve_index=False) if hasattr(rows, "iloc") else pyarrow.table(rows)
        pyarrow.parquet.write_table(table.replace_schema_metadata(), path)
    except (pyarrow.ArrowException, ValueError, TypeError, AttributeError) as error:
        cause = "; ".join(map(str, error.args))
        raise InputError(f"{path} is not a table with one type in each column ({cause}). Convert it.") from None


def read_arrays(rows: object, label: str, shape: Shape | None, layout: Layout, *, with_labels: bool) -> Arrays:
    with given.giving(given.ROWS, rows, label):
        return read_custom(given.ROWS, [Path(label)], shape, layout, with_labels=with_labels, settled=bool(shape))[0]


def write_sites(sites: Mapping[str, Any], folder: Path, *, as_tables: bool) -> list[Arrays]:
    """A file for each site. Returns their arrays, unless they are tables."""
    found = list[Arrays]()
    for name, rows in sites.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w([\w .-]{0,99}\w)?", name):
            raise InputError(f"{name!r} cannot name a site's file. Use text of letters, digits, spaces and dashes.")
        if as_tables:
            write_table(rows, folder / f"{name}.parquet")
            continue
        if isinstance(rows, tuple):
            rows = tuple(part.to_numpy() if hasattr(part, "iloc") else part for part in rows)
        shape = found[0].x.shape[1:] if found else None
        found.append(read_arrays(rows, f"the site {name}", shape, Layout(), with_labels=True))
        y = found[-1].y
        np.savez(folder / f"{name}.npz", x=found[-1].x, y=y.astype(str) if y.dtype.hasobject else y)
    return found
