"""A site's own data, read under the federation's schema."""

from dataclasses import replace
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_core.randomness import generator
from steadfed_core.settings.layout import Layout
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema
from steadfed_worker.data.images.decoding import suffixes
from steadfed_worker.data.images.folders import read_images
from steadfed_worker.data.leaf import read_leaf
from steadfed_worker.data.libsvm import read_libsvm, warn_of_guess
from steadfed_worker.data.npz import read_npz
from steadfed_worker.data.rows import Rows, Source, encode, hold_out, labelled
from steadfed_worker.data.table_formats import read_under


def open_source(
    path: Path, schema: Schema, loader: Plugin | None, *, with_labels: bool = True, every_row: bool = False
) -> Source:
    """With `every_row`, a table keeps those that lack their label, and an image that cannot be read is `unread`."""
    shape = schema.input_shape
    layout, suffix = Layout(**schema.layout_keys()), Path(path.name.lower().removesuffix(".gz")).suffix
    if loader is not None:
        from steadfed_worker.data.loaders.reading import read_custom  # it imports torch

        return read_custom(loader, [path], shape, layout, with_labels=with_labels, every_row=every_row)[0]
    if path.is_dir() or (schema.columns is None and suffix in suffixes()):
        if len(shape) != 3:
            raise InputError(f"{path} is a folder or an image, but this federation's data is not images. Pass a file.")
        return read_images([path], shape, layout, with_labels=with_labels, every_row=every_row)[0]
    if suffix in (".npz", ".json"):
        return (read_npz if suffix == ".npz" else read_leaf)([path], shape, layout, with_labels=with_labels)[0]
    if schema.columns is None or schema.target is None:
        source = read_libsvm([path], shape, layout, with_labels=with_labels)[0]
        warn_of_guess(source, layout)
        return source
    table = read_under(path, schema, with_target=with_labels)
    return table if every_row or not with_labels else labelled(table, schema.target, regression=schema.classes is None)


def read_site(path: Path, schema: Schema, loader: Plugin | None = None, model: Model | None = None) -> Rows:
    rows = encode(open_source(path, schema, loader), schema, model)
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
