"""A site's own data, read under the federation's schema."""

from dataclasses import replace
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_core.randomness import generator
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema
from steadfed_worker.data.arrays import read_libsvm, read_npz
from steadfed_worker.data.collections import read_custom, read_images, read_leaf
from steadfed_worker.data.rows import Rows, Source, encode, hold_out, labelled
from steadfed_worker.data.table_formats import read_table


def open_source(path: Path, schema: Schema, loader: Plugin | None, *, with_labels: bool = True) -> Source:
    shape = schema.input_shape
    if loader is not None:
        return read_custom(loader, path, shape)
    if path.is_dir():
        if len(shape) != 3:
            raise InputError(f"{path} is a folder, but this federation's data is not images. Pass a file.")
        return read_images(path, shape, with_labels=with_labels)
    if path.suffix.lower() == ".npz":
        return read_npz(path, shape, with_labels=with_labels)
    if path.suffix.lower() == ".json":
        return read_leaf(path, shape)
    if schema.columns is None or schema.target is None:
        return read_libsvm([path], shape[0])[0]
    if not with_labels:
        return read_table(path, next(iter(schema.columns)))
    return labelled(read_table(path, schema.target), schema.target, regression=schema.classes is None)


def read_site(path: Path, schema: Schema, loader: Plugin | None = None) -> Rows:
    rows = encode(open_source(path, schema, loader), schema)
    if rows.is_train is not None and not rows.is_train.any():
        raise InputError(f"{path}: is_train is false for every row, so there is nothing to train on.")
    return rows


def split(rows: Rows, schema: Schema, secret: bytes) -> tuple[Rows, Rows]:
    """Training and test rows: as the file says, or else at random."""
    is_train = rows.is_train
    if is_train is None:
        is_train = hold_out(len(rows), schema.test_fraction, generator(secret, "split"))
    rows = replace(rows, is_train=None)
    return rows.take(is_train), rows.take(~is_train)
