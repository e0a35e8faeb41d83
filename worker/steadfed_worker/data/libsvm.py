"""Reads LIBSVM's text format: a label, then index:value pairs."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_core.settings.layout import Layout
from steadfed_runtime import events
from steadfed_runtime.text import read_text
from steadfed_worker.data.arrays import MAX_VALUES, Arrays, Shape, in_one_shape

_MAX_FEATURES = 2**24
# Among more features than this, an index is taken for a slip if nearly all the others are unused.
_MANY_FEATURES = 2**20


@dataclass(frozen=True)
class _File:
    path: Path
    x: Any  # sparse, with a column for index 0
    y: NDArray[np.float64]

    @property
    def last_index(self) -> int:
        return int(self.x.indices.max(initial=0))

    def share_using(self, index: int) -> float:
        return np.count_nonzero(self.x.indices == index) / len(self.y)


def read_libsvm(
    paths: Sequence[Path], shape: Shape | None, layout: Layout, *, with_labels: bool = True
) -> list[Arrays]:
    """All with one width. Unless the layout says where indices start, it is at 1 if none of the files uses 0."""
    files = [_parse(path, with_labels=with_labels) for path in paths]
    first = _first_index(files) if layout.first_index is None else layout.first_index
    if first == 0:
        layout = layout.model_copy(update={"first_index": 0})
    width = _width(files, first) if shape is None else math.prod(shape)
    rows = sum(len(file.y) for file in files)
    if width > _MAX_FEATURES or rows * width > MAX_VALUES:
        widest = max(files, key=lambda file: file.last_index)
        raise InputError(
            f"{widest.path}: {rows:,} rows of {width:,} features are over the limit of {_MAX_FEATURES:,} features or "
            f"{MAX_VALUES:,} values. Use fewer rows or features."
        )
    for file in files:
        if file.last_index >= first + width or (first == 1 and file.share_using(0)):
            raise InputError(
                f"{file.path} uses the index {file.last_index if file.last_index >= first + width else 0}, but the "
                f"federation's shape, {list(shape or [width])}, has the indices {first} to {first + width - 1}. "
                "Check the file, data.shape and data.first_index."
            )
        file.x.resize(len(file.y), first + width)
    return in_one_shape([Arrays(file.path, file.x[:, first:].toarray(), file.y, {}, layout) for file in files], shape)


def warn_of_guess(source: Arrays, layout: Layout) -> None:
    """For a file that was read under a schema: say so if only the file tells where its indices start."""
    if source.layout.first_index != layout.first_index:
        events.warn(
            "note",
            f"{source.path} counts features from 0, but the schema has no first_index: 0, so a file that happens not "
            "to use index 0 is read as counting from 1",
        )


def _first_index(files: Sequence[_File]) -> int:
    from_zero = [file for file in files if file.share_using(0)]
    if not from_zero:
        return 1
    beyond = max(file.last_index for file in from_zero) + 1
    for file in files:
        if file.last_index == beyond and file.share_using(beyond) * from_zero[0].share_using(0) > 0.5:
            raise InputError(
                f"{from_zero[0].path} counts features from 0 to {beyond - 1}, but {file.path} seems to count them from "
                f"1 to {beyond}. Save both in the same way; or if they already are, set data.first_index to 0."
            )
    return 0


def _width(files: Sequence[_File], first: int) -> int:
    widest = max(files, key=lambda file: file.last_index)
    if not any(file.x.nnz for file in files):
        raise InputError(f"{widest.path} has no features. Write index:value pairs after each label.")
    width = widest.last_index + 1 - first
    if width > _MANY_FEATURES and 1000 * (used := sum(len(np.unique(file.x.indices)) for file in files)) < width:
        raise InputError(
            f"{widest.path} uses the index {widest.last_index:,} but only {used:,} features, and rows are held dense. "
            f"Number the features without gaps; or up to the limit of {_MAX_FEATURES:,}, set data.shape."
        )
    return width


def _parse(path: Path, *, with_labels: bool) -> _File:
    from sklearn.datasets import load_svmlight_file

    def parse(text: str) -> Any:
        text = text if with_labels else re.sub(r"^(?=[ \t]*\d+:)", "0 ", text, flags=re.MULTILINE)
        with np.errstate(over="ignore"):  # an infinite value is reported later, with its row
            return load_svmlight_file(io.BytesIO(text.encode()), dtype=np.float32, zero_based=True)

    content = read_text(path).replace("\u00a0", " ")
    try:
        x, y = parse(content)
    except (ValueError, OverflowError):
        lines = content.split("\n")
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                parse("\n".join(lines[low:middle]))
                low = middle
            except (ValueError, OverflowError):
                high = middle
        raise InputError(
            f"{path}, line {low + 1}: {lines[low][:40]!r} is not LIBSVM. Write a numeric label, then index:value "
            f"pairs with rising indices, up to the limit of {_MAX_FEATURES:,}."
        ) from None
    if len(y) == 0:
        raise InputError(f"{path} has no rows. Add data, or leave this site out.")
    return _File(path, x, y)
