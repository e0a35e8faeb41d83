"""Turns what a file holds into examples under a schema."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.columns import category, expand
from steadfed_core.columns.base import DateOrder
from steadfed_core.columns.text import PADDING
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.model import Identity, Model
from steadfed_core.settings.pretrained import Pretrained, Transformer
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events
from steadfed_runtime.pretrained.tokens import tokenise
from steadfed_worker.data import cells, labels, large
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.dates import DateColumn
from steadfed_worker.data.table import Table

Source = Table | Arrays

IGNORING_TEXTS = Model(backbone=Identity())  # to encode for a linear fit, before any model is chosen

_ROWS_AT_ONCE = 8192
_FEW_CUT = 0.1  # of the texts


@dataclass(frozen=True)
class Rows:
    """Not yet scaled. NaN in `x` is a missing value; `y` is a class's index, or the target."""

    x: NDArray[Any]
    y: NDArray[Any]
    is_train: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any]) -> "Rows":
        return Rows(large.take(self.x, rows), self.y[rows], None if self.is_train is None else self.is_train[rows])


def labelled(table: Table, target: str, *, regression: bool) -> Table:
    """Without the rows that have no target."""
    column = table.column(target)
    absent = {cell for cell in set(column) if cells.is_missing(cell, among_numbers=regression)}
    if not absent:
        return table
    kept = table.select([cell not in absent for cell in column])
    if not len(kept):
        raise InputError(f"{table.path}: no row has a value for {target}. Fill it in, or leave this site out.")
    events.warn("note", f"{table.path}: left out {len(table) - len(kept)} rows with no {target}")
    return kept


def array_labels(values: NDArray[Any]) -> list[str]:
    distinct, inverse = np.unique(values, return_inverse=True)
    written = list(map(cells.written, distinct))
    names = labels.tell_apart(written)
    return [names[written[index]] for index in inverse.tolist()]


def array_positions(values: NDArray[Any], known: Sequence[str], where: str) -> NDArray[np.int64]:
    """As `Table.positions`."""
    distinct, inverse = np.unique(values, return_inverse=True)
    written = list(map(cells.written, distinct))
    found = labels.find(written, known, where)
    return np.array([found[cell] for cell in written], dtype=np.int64)[inverse]


def encode(source: Source, schema: Schema, model: Model | None = None, *, by_row: bool = False) -> Rows:
    """A pretrained `model` has a say in its inputs, and a text column needs some model.

    With `by_row`, the model refuses only what it would in one row alone.
    """
    if isinstance(source, Arrays):
        return _encode_arrays(source, schema, model, by_row=by_row)
    assert schema.target is not None
    x = inputs(source, schema, model)
    if schema.classes is None:
        values = source.numbers(schema.target)
        if schema.target_min is not None and (values < schema.target_min).any():
            problem = f"which is below target_min, {schema.target_min:g}. Correct it, or remove that key."
            raise source.complaint(schema.target, source.column(schema.target)[int(values.argmin())], problem)
        return Rows(x, values)
    y = _class_indices(source.positions(schema.target, list(schema.class_of_label)), schema)
    if (y < 0).any():
        cell = source.column(schema.target)[int(y.argmin())]
        problem = f"which is not one of the classes {listing(schema.class_of_label)}. Correct it, or add the class."
        raise source.complaint(schema.target, cell, problem)
    return Rows(x, y)


@dataclass(frozen=True)
class _Cells:
    """One column of a table, for its kind to read."""

    table: Table
    name: str
    model: Model | None

    def numbers(self) -> NDArray[np.float64]:
        return self.table.numbers(self.name)

    def codes(self, levels: Sequence[str], *, hashing: bool) -> NDArray[np.float64]:
        positions, column = self.table.positions(self.name, levels), self.table.column(self.name)
        unlisted = [column[row] for row in np.flatnonzero(positions < 0).tolist()]
        unknown = {cell: cells.label(cell, self.table.decimal) for cell in set(unlisted) if not cells.is_missing(cell)}
        codes = {cell: category.code(label, len(levels)) for cell, label in unknown.items()} if hashing else {}
        if unknown and not hashing:
            shown = listing(sorted({label[:40] for label in unknown.values()}))
            events.warn("note", f"{self.table.path}: column {self.name} has {shown}, read as missing")
        values = positions.astype(np.float64)
        values[positions < 0] = [codes.get(cell, np.nan) for cell in unlisted]
        return values

    def days(self, order: DateOrder | None, near_year: int | None, *, dated: bool) -> NDArray[np.float64]:
        return DateColumn(self.table, self.name).days(order, near_year, dated=dated)

    def tokens(self, count: int) -> NDArray[np.float64]:
        """Without a transformer nothing will read them, and every text is empty."""
        if self.model is None:
            raise TypeError(f"the text column {self.name} needs a model. Pass the plan's, or IGNORING_TEXTS.")
        if not isinstance(self.model.backbone, Transformer):
            return np.full((len(self.table), count), PADDING, dtype=np.float64)
        texts = ["" if cells.is_missing(cell) else _tidy(cell) for cell in self.table.column(self.name)]
        ids = tokenise(self.model.backbone, texts, count)
        if (full := int((ids[:, -1] != PADDING).sum())) > _FEW_CUT * len(ids):
            events.warn(
                "note", f"{self.table.path}: {full:,} texts in {self.name} fill its {count} tokens, and lose the rest"
            )
        return ids


def _tidy(text: str) -> str:
    """The same however the file writes accents, spaces and line ends."""
    return unicodedata.normalize("NFC", "\n".join(text.replace("\xa0", " ").strip().splitlines()))


def raw_values(table: Table, schema: Schema, model: Model | None = None) -> NDArray[np.float64]:
    """The raw value of each cell of the schema's columns: what an exported model takes."""
    return np.column_stack([kind.read(_Cells(table, name, model)) for name, kind in schema.kinds.items()])


def _table_inputs(table: Table, schema: Schema, model: Model | None) -> NDArray[np.float64]:
    raw, kinds, x = raw_values(table, schema, model), schema.kinds, np.empty((len(table), *schema.input_shape))
    for start in range(0, len(x), _ROWS_AT_ONCE):
        x[start : start + _ROWS_AT_ONCE] = expand(kinds, raw[start : start + _ROWS_AT_ONCE], np)
    return x


def _class_indices(positions: NDArray[np.int64], schema: Schema) -> NDArray[np.int64]:
    """From positions among the classes' labels; -1 for a label that belongs to no class."""
    return np.array([*schema.class_of_label.values(), -1], dtype=np.int64)[positions]


def inputs(source: Source, schema: Schema, model: Model | None = None, *, by_row: bool = False) -> NDArray[Any]:
    if isinstance(source, Table):
        return _table_inputs(source, schema, model)
    path, x = source.path, source.x
    if x.shape[1:] != schema.input_shape:
        raise InputError(f"{path}: an example has shape {x.shape[1:]}, but the federation's is {schema.input_shape}.")
    for block in large.blocks(x) if x.dtype.kind == "f" else ():
        if (bad := (np.abs(x[block]) > np.float64(1e30)).any(axis=tuple(range(1, x.ndim)))).any():
            row = block.start + bad.argmax() + 1
            raise InputError(f"{path}: row {row} has an infinite or huge value. Correct it, or use NaN.")
    if model is not None and isinstance(model.backbone, Pretrained):
        model.backbone.check_pixels(x, str(path), by_row=by_row)
    return x


def _encode_arrays(source: Arrays, schema: Schema, model: Model | None, *, by_row: bool) -> Rows:
    path, x = source.path, inputs(source, schema, model, by_row=by_row)
    if schema.classes is None:
        if source.y.dtype.kind not in "buif" or not (np.abs(source.y) <= np.float64(1e30)).all():
            raise InputError(f"{path}: regression needs a finite number in y for every row. Remove the others.")
        y: NDArray[Any] = source.y.astype(np.float64)
    else:
        y = _class_indices(array_positions(source.y, list(schema.class_of_label), str(path)), schema)
        if (y < 0).any():
            raise InputError(
                f"{path}: row {y.argmin() + 1} has the label {source.y[y.argmin()]}, which is not one of the "
                f"classes {listing(schema.class_of_label)}. Correct it, or add the class."
            )
    split = source.others.get("is_train")
    if split is not None and not np.isin(split, (0, 1)).all():
        raise InputError(f"{path}: is_train must hold only true and false.")
    return Rows(x, y, None if split is None else split.astype(bool))


def held_count(count: int, fraction: float) -> int:
    """Any fraction above 0 holds out a row, provided that another is left."""
    return min(count - 1, max(1, round(fraction * count))) if fraction else 0


def hold_out(count: int, fraction: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Which rows train."""
    return rng.permutation(count) >= held_count(count, fraction)
