"""Calls a user's loader, and gathers what it gives into arrays."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.layout import Layout
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime import events
from steadfed_worker.data.arrays import MAX_VALUES, Arrays, Shape, as_arrays, in_one_shape
from steadfed_worker.data.images.conversion import convert, settle
from steadfed_worker.data.images.decoding import Picture
from steadfed_worker.data.loaders.items import as_array, fields
from steadfed_worker.data.loaders.order import pieces

Found = dict[str, Any]  # arrays by name, though `x` may be a list of Pictures


def read_custom(
    loader: Plugin,
    paths: Sequence[Path],
    shape: Shape | None,
    layout: Layout,
    *,
    with_labels: bool = True,
    settled: bool = True,
    every_row: bool = False,
) -> list[Arrays]:
    """`loader(path, **options)` gives the rows. Unless the layout is `settled`, images among them fill it in."""
    files = [_gather(loader, path, shape, seed=0, with_labels=with_labels) for path in paths]
    pictures = [picture for found in files if isinstance(found["x"], list) for picture in found["x"]]
    if pictures:
        shape, layout = (shape, layout) if settled and shape else settle(pictures, shape, layout)
    results = []
    for path, found in zip(paths, files, strict=True):
        if not with_labels:
            _check_repeats(loader, found, _gather(loader, path, shape, seed=1, with_labels=False))
        unread: dict[int, str] = {}
        if isinstance(found["x"], list):
            assert shape is not None
            found["x"], unread = convert(found["x"], shape, layout, every_row=every_row)
        results.append(replace(as_arrays(path, found, layout, with_labels=with_labels), unread=unread))
    return results if len(pictures) == sum(map(len, results)) else in_one_shape(results, shape)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """So that a loader that draws random numbers gives the same rows again when a run resumes."""
    before = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


def _gather(loader: Plugin, path: Path, shape: Shape | None, *, seed: int, with_labels: bool) -> Found:
    loader.load()  # whatever importing it draws must not count
    with _seeded(seed), loader.blamed():
        given = loader.call(path)
        if given is None or isinstance(given, str | Path) or hasattr(given, "iloc"):
            raise InputError(
                f"{loader.name} gave a {type(given).__name__}. Return arrays x and y, a Dataset or a DataLoader."
            )
        whole = _is_whole(given, with_labels=with_labels)
        parts, batched = ([given], True) if whole else pieces(given, loader.name)
        columns: dict[str, list[Any]] = defaultdict(list)
        values = 0
        for part in parts:
            named = fields(part, loader.name, shape, with_labels=with_labels)
            batched = _is_batch(named, shape) if batched is None else batched
            for name, rows in _as_batch(named, batched=batched).items():
                columns[name].append(rows)
            rows = columns["x"][-1]
            values += sum(image.width * image.height for image in rows) if isinstance(rows, list) else rows.size
            if values > MAX_VALUES and not whole:
                raise InputError(f"{loader.name} gave over {MAX_VALUES:,} values, the limit. Give fewer rows.")
        return _joined(columns, loader.name, path, note=seed == 0)


def _is_whole(given: Any, *, with_labels: bool) -> bool:
    """Whether it holds all the rows in arrays, rather than one item after another."""
    if isinstance(given, list | tuple) and 2 <= len(given) <= 4:
        if all(hasattr(part, "shape") for part in given):
            return with_labels or len({tuple(part.shape) for part in given}) > 1
        return isinstance(given, tuple) and not any(isinstance(part, tuple | Mapping) for part in given)
    return isinstance(given, Mapping | np.ndarray | torch.Tensor) or hasattr(given, "toarray")


def _is_batch(named: dict[str, Any], shape: Shape | None) -> bool:
    """Whether the first piece of an iterable holds several rows."""
    if isinstance(named["x"], Image.Image):
        return False
    x = np.empty(len(named["x"])) if _are_images(named["x"]) else as_array(named["x"])
    if "y" in named:
        return x.ndim > 0 and as_array(named["y"]).shape[:1] == x.shape[:1]
    return _are_images(named["x"]) or (shape is not None and x.size > math.prod(shape))


def _are_images(x: Any) -> bool:
    return isinstance(x, list | tuple) and bool(x) and isinstance(x[0], Image.Image)


def _as_batch(named: dict[str, Any], *, batched: bool) -> Found:
    """Each part with a first axis of rows."""
    x = [named["x"]] if isinstance(named["x"], Image.Image) else named["x"]
    images = {"x": [image.copy() for image in x]} if _are_images(x) else {}
    arrays = {name: as_array(value) for name, value in named.items() if name not in images and _is_plain(value)}
    return {name: rows if batched else rows[None] for name, rows in arrays.items()} | images


def _is_plain(value: Any) -> bool:
    return not isinstance(value, Mapping | Image.Image)


def _joined(columns: dict[str, list[Any]], loader: str, path: Path, *, note: bool) -> Found:
    if not columns:
        raise InputError(f"{loader} gave no rows for {path}. Check the path.")
    x = columns.pop("x")
    if isinstance(x[0], list):
        images = [image for some in x for image in some]
        found: Found = {"x": [Picture(f"{path}, image {n}", image) for n, image in enumerate(images, start=1)]}
    elif len(shapes := dict.fromkeys(rows.shape[1:] for rows in x)) > 1:
        seen = listing(map(list, shapes), 3)
        raise InputError(f"{loader} gave inputs of different shapes: {seen}. Pad or resize them all to one.")
    else:
        found = {"x": x[0] if len(x) == 1 else np.concatenate(x)}
    unused = []
    for name, parts in columns.items():
        if name == "y" and any(part.dtype == object and None in part.ravel().tolist() for part in parts):
            raise InputError(f"{loader} gave None as a label for {path}. Leave out the rows that have no label.")
        if name == "y" or all(part.ndim == 1 for part in parts):
            rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
            found[name] = rows.astype(str) if rows.dtype == object else rows
        if name != "y" and (name not in found or name.startswith("part ")):
            unused.append(name)
    if unused and note:
        events.warn("note", f"a model takes one input and one label, so it does not see {loader}'s {listing(unused)}")
    return found


def _check_repeats(loader: Plugin, found: Found, again: Found) -> None:
    """Predictions are numbered by row, which means nothing if the rows come in another order each time."""

    def digests(x: Any) -> list[int]:
        rows = [picture.source for picture in x] if isinstance(x, list) else np.atleast_1d(x)
        return [hash(np.asarray(row).tobytes()) for row in rows]

    first, second = digests(found["x"]), digests(again["x"])
    if first != second and sorted(first) == sorted(second):
        raise InputError(
            f"{loader.name} shuffles its rows, so the predictions would not line up with them. Turn that off."
        )
    if first != second:
        events.warn("note", f"{loader.name} gives other rows each time. Turn off any random changes or shuffling")
