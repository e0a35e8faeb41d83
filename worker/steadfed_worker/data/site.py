"""A site's own file, read under the federation's schema."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_core.randomness import generator
from steadfed_core.settings.schema import Scaling, Schema
from steadfed_worker.data.arrays import read_libsvm, read_npz
from steadfed_worker.data.delimited import read_delimited
from steadfed_worker.data.rows import Rows, Source, encode, hold_out, labelled


def read_site(path: Path, schema: Schema) -> Rows:
    source: Source
    if path.suffix.lower() == ".npz":
        source = read_npz(path, schema.input_shape)
    elif schema.columns is not None and schema.target is not None:
        source = labelled(read_delimited(path, schema.target), schema.target, regression=schema.classes is None)
    else:
        (source,) = read_libsvm([path], schema.input_shape[0])
    rows = encode(source, schema)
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


def scaled_inputs(x: NDArray[Any], scaling: Scaling | None) -> NDArray[np.float32]:
    """A missing value becomes 0, which after scaling is the mean."""
    result = np.empty(x.shape, dtype=np.float32)
    shape = (-1, *[1] * (x.ndim - 2))
    mean, deviation = (
        (0.0, 1.0) if scaling is None else (np.reshape(scaling.mean, shape), np.reshape(scaling.deviation, shape))
    )
    for start in range(0, len(x), 4096):
        result[start : start + 4096] = np.nan_to_num((x[start : start + 4096] - mean) / deviation, nan=0.0)
    return result
