"""Reads image folders, LEAF's JSON, and whatever a user's own loader returns."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime.text import read_text
from steadfed_worker.data.arrays import MAX_VALUES, Arrays, as_arrays

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


def read_images(folder: Path, shape: Sequence[int] | None = None, *, with_labels: bool = True) -> Arrays:
    """CLASS/image, or SITE/CLASS/image. All take `shape`, by default that of the first."""
    from PIL import Image, ImageOps

    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _IMAGES and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    places = [path.relative_to(folder).parts[:-1] if with_labels else ("",) for path in files]
    if set(map(len, places)) not in ({1}, {2}):
        raise InputError(f"{folder} needs its images as CLASS/image or SITE/CLASS/image, all at one depth.")
    x: NDArray[np.uint8] | None = None
    for row, path in enumerate(files):
        try:
            with Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith("I"):  # 16 bits, which Pillow would clip
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                channels, height, width = shape = shape or (
                    1 if image.mode in ("1", "L", "LA") else 3,
                    image.height,
                    image.width,
                )
                pixels = np.asarray(image.convert("L" if channels == 1 else "RGB").resize((width, height)))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from None
        if x is None:
            if len(files) * pixels.size > MAX_VALUES:
                raise InputError(f"{folder} has over {MAX_VALUES:,} pixel values. Set a smaller data.shape.")
            x = np.empty((len(files), channels, height, width), dtype=np.uint8)
        x[row] = pixels.reshape(height, width, channels).transpose(2, 0, 1)
    assert x is not None
    others = {"file": np.array([path.relative_to(folder).as_posix() for path in files])}
    if len(places[0]) == 2:
        others["site"] = np.array([place[0] for place in places])
    return Arrays(folder, x, np.array([place[-1] for place in places]), others)


def read_leaf(path: Path, shape: Sequence[int] | None = None) -> Arrays:
    """The format of Caldas et al.'s benchmark. Each row's owner is in the array `user`."""
    text = read_text(path)
    try:
        users = json.loads(text)["user_data"]
        found = {
            "x": np.array([row for user in users.values() for row in user["x"]], dtype=np.float32),
            "y": np.array([label for user in users.values() for label in user["y"]]),
            "user": np.array([name for name, user in users.items() for _ in user["y"]]),
        }
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Copy it again.") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path} needs user_data, with lists x and y for each user, and in x numeric rows of one length."
        ) from None
    return as_arrays(path, found, shape)


def read_custom(loader: Plugin, path: Path, shape: Sequence[int] | None = None) -> Arrays:
    """`loader(path, **options)` gives arrays by name as in an NPZ file, or a torch Dataset or DataLoader."""
    given: Any = loader.call(path)
    with loader.blamed():
        if not isinstance(given, Mapping):
            from torch.utils.data import DataLoader

            batches = [
                (x.numpy().copy(), np.array(y))
                for x, y in (given if isinstance(given, DataLoader) else DataLoader(given, 256))
            ]
            given = {"x": np.concatenate([x for x, _ in batches]), "y": np.concatenate([y for _, y in batches])}
        found = {name: np.asarray(values) for name, values in given.items()}
    return as_arrays(path, {k: v.astype(str) if v.dtype == object and k != "x" else v for k, v in found.items()}, shape)
