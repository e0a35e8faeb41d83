"""A private site's rows. The coordinator chooses how they are read, so a site that stopped at one would reveal it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events
from steadfed_worker.data.loading import open_source
from steadfed_worker.data.rows import Rows, Source, encode
from steadfed_worker.data.table import Table


def read_what_fits(path: Path, schema: Schema, loader: Plugin | None) -> Rows:
    """Leaves out each row that the schema cannot read, and says so in the site's log."""
    source = open_source(path, schema, loader)
    try:
        return encode(source, schema)
    except InputError as error:
        fault = error
    with events.muted():
        none = encode(_part(source, np.zeros(len(source), dtype=bool)), schema)  # raises if it is the file's fault
        keep = np.fromiter(_fitting(source, schema), bool, len(source))
    rows = encode(_part(source, keep), schema) if keep.any() else none
    events.warn(
        "left_out",
        f"{len(source) - len(rows)} of {len(source)} rows take no part in this study, since stopping would tell the "
        f"coordinator of them. The first fault: {fault}",
    )
    return rows


def _fitting(source: Source, schema: Schema) -> Iterator[bool]:
    """For each row, by halving the parts that fail."""
    try:
        encode(source, schema)
    except InputError:
        if len(source) == 1:
            yield False
            return
        first = np.arange(len(source)) < len(source) // 2
        for half in (first, ~first):
            yield from _fitting(_part(source, half), schema)
    else:
        yield from [True] * len(source)


def _part(source: Source, keep: NDArray[np.bool_]) -> Source:
    if isinstance(source, Table):
        return source.select(keep.tolist())
    others = {name: values[keep] for name, values in source.others.items()}
    return replace(source, x=source.x[keep], y=source.y[keep], others=others)
