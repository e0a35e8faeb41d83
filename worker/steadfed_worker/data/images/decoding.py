"""One image's values as they are stored, whatever its mode."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from steadfed_core.errors import InputError
from steadfed_core.settings.layout import Depth

# Pillow knows these by name but has no decoder for them, or would start another program on the file.
_NOT_DECODED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})
_ONE_PICTURE = frozenset({"MPO", "PSD"})  # their further frames are previews or layers
_GREY = frozenset({"1", "L", "LA", "La", "F"})
_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF's tags
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class Header:
    """What is known without decoding. `depth` is None for 8 bits or fewer."""

    area: int
    depth: Depth | None
    grey: bool
    transparent: bool
    more_frames: bool


@dataclass(frozen=True)
class Pixels:
    """Upright. `values` is (height, width, 1 or 3), and `alpha` runs from 0 to 255."""

    values: NDArray[Any]
    alpha: NDArray[np.uint8] | None = None
    inverted: bool = False  # whether 0 stands for white


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


@cache
def suffixes() -> frozenset[str]:
    """Those of the formats that can be decoded."""
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in (*_formats(), "MPO"))


@dataclass(frozen=True)
class Picture:
    """A file, or an image that a loader gave. `name` is for messages."""

    name: str
    source: Path | Image.Image

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        if isinstance(self.source, Image.Image):
            yield self.source
            return
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(self.source, formats=_formats()) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise InputError(f"{self.name} is too large: {error} Save it smaller.") from None
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise InputError(f"{self.name} cannot be read as an image ({error}). Replace or remove it.") from None

    def header(self) -> Header:
        with self._opened() as image:
            grey = image.mode in _GREY or image.mode.startswith("I")
            more = image.format not in _ONE_PICTURE and getattr(image, "is_animated", False)
            return Header(image.width * image.height, _depth(image), grey, image.has_transparency_data, more)

    def pixels(self) -> Pixels:
        with self._opened() as image:
            tags, low_bytes = dict(getattr(image, "tag_v2", {})), _tiles_of_low_bytes(image)
            upright = _upright(image)
            if upright.mode == "F" or upright.mode.startswith("I"):
                return Pixels(_deep_grey(upright, tags)[:, :, None], inverted=tags.get(_PHOTOMETRIC) == 0)
            found = _bytes(upright)
        if not low_bytes:
            return found
        with self._opened() as image:
            image.tile = low_bytes  # type: ignore[attr-defined]
            low = np.asarray(_upright(image))
        low = low[:, :, 1:2] if _raw_mode(low_bytes[0]) == "RGBA" else low[:, :, :3]
        return Pixels(found.values.astype(np.uint16) << 8 | low, found.alpha)


def _upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) or image


def _depth(image: Image.Image) -> Depth | None:
    if image.mode == "F":
        return "float"
    if image.mode == "I":
        narrow = image.format in ("PNG", "PPM") or getattr(image, "tag_v2", {}).get(_BITS) == (16,)
        return "int16" if narrow else "int32"
    return "int16" if image.mode.startswith("I;16") or _tiles_of_low_bytes(image) else None


def _deep_grey(image: Image.Image, tags: dict[int, Any]) -> NDArray[Any]:
    values = np.asarray(image)
    if tags.get(_BITS) == (12,):
        return values.astype(np.float32) * np.float32(65535 / 4095)
    unsigned = image.mode == "I" and tags.get(_BITS) == (32,) and tags.get(_SAMPLE_FORMAT, (1,)) == (1,)
    return values.view(np.uint32) if unsigned else values


def _bytes(image: Image.Image) -> Pixels:
    grey = image.mode in _GREY
    if not image.has_transparency_data:
        return Pixels(np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB"))))
    both = np.asarray(image.convert("LA" if grey else "RGBA"))
    return Pixels(both[:, :, :-1], both[:, :, -1])


def _raw_mode(tile: Any) -> str:
    return str(tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3])


def _tiles_of_low_bytes(image: Image.Image) -> list[Any]:
    """Of 16-bit colour, Pillow keeps each value's high byte. Decoded in the other byte order, it keeps the low one."""
    tiles = []
    for tile in getattr(image, "tile", None) or ():
        if _raw_mode(tile) == "LA;16B":
            other = "RGBA"  # the four bytes as they are, so the second is the grey's low one
        elif match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", _raw_mode(tile)):
            other = match[1] + _OTHER_ORDER[match[2]]
        else:
            return []
        tiles.append(tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other))
    return tiles
