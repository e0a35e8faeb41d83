"""Turns what a file holds into examples under a schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.schema import Columns, Schema
from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.table import Table

Source = Table | Arrays


@dataclass(frozen=True)
class Rows:
    """Not yet scaled. NaN in `x` is a missing value; `y` is a class's index, or the target."""

    x: NDArray[Any]
    y: NDArray[Any]
    is_train: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any]) -> "Rows":
        return Rows(self.x[rows], self.y[rows], None if self.is_train is None else self.is_train[rows])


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
    names = [cells.label(value) for value in distinct]
    return [names[index] for index in inverse.tolist()]


def encode(source: Source, schema: Schema) -> Rows:
    if isinstance(source, Arrays):
        return _encode_arrays(source, schema)
    assert schema.target is not None
    x = inputs(source, schema)
    if schema.classes is None:
        return Rows(x, source.numbers(schema.target))
    labels = source.labels(schema.target)
    y = _class_indices(labels, schema)
    if (y < 0).any():
        cell = source.column(schema.target)[int(y.argmin())]
        problem = f"which is not one of the classes {listing(schema.class_of_label)}. Correct it, or add the class."
        raise source.complaint(schema.target, cell, problem)
    return Rows(x, y)


def table_features(table: Table, columns: Columns) -> NDArray[np.float64]:
    """A level becomes one indicator. A missing or unknown level sets none."""
    blocks = []
    for name, kind in columns.items():
        if kind == "number":
            blocks.append(table.numbers(name)[:, None])
            continue
        labels = table.labels(name)
        indices = _indices(labels, kind)
        if unknown := {label for label, index in zip(labels, indices.tolist(), strict=True) if label and index < 0}:
            events.warn("note", f"{table.path}: column {name} has {listing(sorted(unknown))}, read as missing")
        blocks.append((indices[:, None] == np.arange(len(kind))).astype(np.float64))
    return np.hstack(blocks)


def _class_indices(labels: Sequence[str | None], schema: Schema) -> NDArray[np.int64]:
    """-1 for a label that belongs to no class."""
    members = schema.class_of_label
    return np.array([*members.values(), -1], dtype=np.int64)[_indices(labels, list(members))]


def _indices(labels: Sequence[str | None], known: list[str]) -> NDArray[np.int64]:
    index: dict[str | None, int] = {cells.label(name): position for position, name in enumerate(known)}
    return np.fromiter((index.get(label, -1) for label in labels), np.int64, len(labels))


def inputs(source: Source, schema: Schema) -> NDArray[Any]:
    if isinstance(source, Table):
        assert schema.columns is not None
        return table_features(source, schema.columns)
    path, x = source.path, source.x
    if x.shape[1:] != schema.input_shape:
        raise InputError(f"{path}: an example has shape {x.shape[1:]}, but the federation's is {schema.input_shape}.")
    if x.dtype.kind == "f" and (bad := (np.abs(x) > np.float64(1e30)).reshape(len(x), -1).any(axis=1)).any():
        raise InputError(f"{path}: row {bad.argmax() + 1} has an infinite or huge value. Correct it, or use NaN.")
    return x


def _encode_arrays(source: Arrays, schema: Schema) -> Rows:
    path, x = source.path, inputs(source, schema)
    if schema.classes is None:
        if source.y.dtype.kind not in "buif" or not (np.abs(source.y) <= np.float64(1e30)).all():
            raise InputError(f"{path}: regression needs a finite number in y for every row. Remove the others.")
        y: NDArray[Any] = source.y.astype(np.float64)
    else:
        y = _class_indices(array_labels(source.y), schema)
        if (y < 0).any():
            raise InputError(
                f"{path}: row {y.argmin() + 1} has the label {source.y[y.argmin()]}, which is not one of the "
                f"classes {listing(schema.class_of_label)}. Correct it, or add the class."
            )
    split = source.others.get("is_train")
    if split is not None and not np.isin(split, (0, 1)).all():
        raise InputError(f"{path}: is_train must hold only true and false.")
    return Rows(x, y, None if split is None else split.astype(bool))


def hold_out(count: int, fraction: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Which rows train. Any fraction above 0 holds out a row, provided that another is left."""
    held = min(count - 1, max(1, round(fraction * count))) if fraction else 0
    return rng.permutation(count) >= held
