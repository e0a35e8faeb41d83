"""A private site's rows. The coordinator chooses how they are read, so a site that stopped at one would reveal it.

For the same reason no row has a say in how another is read.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events
from steadfed_worker.data import cells, large
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.loading import open_source
from steadfed_worker.data.rows import Rows, Source, encode
from steadfed_worker.data.table import Table

_CLEAR = re.compile(r"-?\d{1,20}(\.(\d\d?|\d{4,}))?", re.ASCII)  # three decimals could be thousands


class _CellByCell(Table):
    """An ordinary table judges its decimal mark and its units by all of its numbers."""

    @cached_property
    def decimal(self) -> cells.Decimal:
        commas = self.separator == ";" if self.notation.decimal is None else self.notation.decimal != "point"
        return cells.Decimal.COMMA if commas else cells.Decimal.POINT

    def numbers(self, name: str) -> NDArray[np.float64]:
        column, plain = self.column(name), not self.unit(name)

        def alone(cell: str, line: int) -> float:
            if plain and _CLEAR.fullmatch(cell):
                return float(cell)
            lone = Table(self.path, [name], [[cell]], [line], self.separator, self.usual_mark, self.notation)
            return float(lone.numbers(name)[0])

        values = {cell: alone(cell, line) for cell, line in dict(zip(column, self.lines, strict=True)).items()}
        return np.fromiter(map(values.__getitem__, column), np.float64, len(column))


def read_what_fits(path: Path, schema: Schema, loader: Plugin | None, model: Model | None = None) -> Rows:
    """Leaves out each row that the schema or the model cannot read, and says so in the site's log."""
    source = open_source(path, schema, loader, every_row=True)
    if isinstance(source, Table):
        assert schema.target is not None
        table, numeric = _CellByCell(*(getattr(source, each.name) for each in fields(source))), schema.classes is None
        source = table.select(
            [not cells.is_missing(cell, among_numbers=numeric) for cell in table.column(schema.target)]
        )
    count, faults, read = len(source), list[str](), partial(encode, schema=schema, model=model, by_row=True)
    if isinstance(source, Arrays) and source.unread:
        faults += source.unread.values()
        source = _part(source, ~np.isin(np.arange(count), list(source.unread)))
    with events.muted():  # or there would be a note for each cell
        try:
            rows = read(source)
        except InputError as error:
            faults.append(str(error))
            none = read(_part(source, np.zeros(len(source), dtype=bool)))  # raises if it is the file's fault
            keep = np.fromiter(_fitting(source, read), bool, len(source))
            rows = read(_part(source, keep)) if keep.any() else none
    if faults:
        events.warn(
            "left_out",
            f"{count - len(rows)} of {count} rows take no part in this study, since stopping would tell the "
            f"coordinator of them. The first fault: {faults[0]}",
        )
    if model is not None and isinstance(model.backbone, Pretrained):
        try:
            model.backbone.check_pixels(rows.x, str(path))
        except InputError as error:
            events.warn("note", f"{error} The site goes on, since stopping would tell the coordinator of its rows")
    return rows


def _fitting(source: Source, read: Callable[[Source], Rows]) -> Iterator[bool]:
    """For each row, by halving the parts that fail. So `read` must fail on a part only if it would on one row of it."""
    try:
        read(source)
    except InputError:
        if len(source) == 1:
            yield False
            return
        first = np.arange(len(source)) < len(source) // 2
        for half in (first, ~first):
            yield from _fitting(_part(source, half), read)
    else:
        yield from [True] * len(source)


def _part(source: Source, keep: NDArray[np.bool_]) -> Source:
    if isinstance(source, Table):
        return source.select(keep.tolist())
    others = {name: values[keep] for name, values in source.others.items()}
    return replace(source, x=large.take(source.x, keep), y=source.y[keep], others=others, unread={})
