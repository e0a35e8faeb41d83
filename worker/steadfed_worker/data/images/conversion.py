"""Settles one shape and scale for a set of images, and brings each image to them.

Values run from 0 for black to 255 for white, with fractions for deeper images. Files of 16 bits often hold 12, and
floats have no fixed white, so the brightest value among all files of a depth decides which it is.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.layout import Depth, Layout
from steadfed_runtime import events
from steadfed_worker.data import large
from steadfed_worker.data.arrays import MAX_VALUES, Shape
from steadfed_worker.data.images.decoding import Header, Picture, Pixels

_USUAL_WHITE: dict[Depth, float] = {"int16": 65535, "int32": 65535, "float": 1}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow
_MOST_AMONG_MANY = 2**24  # values in one image, if they may fill a disk together
_OVERSHOOT = 2  # how far past white a value may go, as after sharpening or resampling


def settle(pictures: Sequence[Picture], shape: Shape | None, layout: Layout) -> tuple[Shape, Layout]:
    """Fills in what `shape` and `layout` leave open, from all of a federation's images."""
    headers = [picture.header() for picture in pictures]
    both = list(zip(pictures, headers, strict=True))
    if shape is None:
        sizer, header = both[0]
        middle = statistics.median_low(header.area for header in headers)
        if 4 * header.area <= middle:  # a thumbnail must not shrink the rest
            sizer, header = next(pair for pair in both if pair[1].area == middle)
        _check_size(pictures, header.area * (1 if headers[0].grey else 3))
        colour = not headers[0].grey or any(not each.grey and _has_colour(picture.pixels()) for picture, each in both)
        shape = (3 if colour else 1, *sizer.pixels().values.shape[:2])
    _check_size(pictures, math.prod(shape))
    white = _settle_white(both, layout) | (layout.white or {})
    background = layout.background
    if background is None and not _keeps_alpha(shape):
        inks = (_ink(picture.pixels()) for picture, header in both if header.transparent)
        if (ink := next((ink for ink in inks if ink is not None), None)) is not None:
            background = 255 if ink < 128 else 0
            events.warn("note", f"some images are drawn in their transparency, so data.background is {background}")
    return shape, layout.model_copy(update={"white": white or None, "background": background})


def _check_size(pictures: Sequence[Picture], values: int) -> None:
    if len(pictures) * values > MAX_VALUES and values > _MOST_AMONG_MANY:
        raise InputError(
            f"{len(pictures):,} images of {values:,} values each, starting with {pictures[0].name}, are over the limit "
            f"of {MAX_VALUES:,} pixel values for images so large. Set a smaller data.shape."
        )


def _has_colour(pixels: Pixels) -> bool:
    return bool((pixels.values != pixels.values[:, :, :1]).any())


def _keeps_alpha(shape: Shape) -> bool:
    return shape[0] in (2, 4)


def _brightest(pixels: Pixels) -> float:
    return float(np.abs(pixels.values[np.isfinite(pixels.values)], dtype=np.float64).max(initial=0))


def _likely_white(depth: Depth, brightest: float) -> float:
    if depth == "float":
        brightest /= _OVERSHOOT
    whites = [1] * (depth == "float") + [255, 4095, 65535, 2**24 - 1, 2**31 - 1, 2**32 - 1]
    return float(next((white for white in whites if brightest <= white), min(_OVERSHOOT * brightest, 1e30)))


def _settle_white(both: Sequence[tuple[Picture, Header]], layout: Layout) -> dict[Depth, float]:
    """For the depths whose white is not the usual one."""
    brightest: dict[Depth, float] = defaultdict(float)
    for picture, header in both:
        if header.depth and header.depth not in (layout.white or {}):
            brightest[header.depth] = max(brightest[header.depth], _brightest(picture.pixels()))
    found = {depth: _likely_white(depth, value) for depth, value in brightest.items() if value}
    found = {depth: white for depth, white in found.items() if white != _USUAL_WHITE[depth]}
    for depth, white in found.items():
        events.warn(
            "note",
            f"the {depth} images reach {brightest[depth]:g}, so {white:.0f} is taken as their white; "
            f"data.white.{depth} says otherwise",
        )
    return found


def _ink(pixels: Pixels) -> float | None:
    """The brightness of what is drawn, if it differs from what lies around it in its transparency alone."""
    if pixels.alpha is None or pixels.alpha.min() == pixels.alpha.max():
        return None
    seen = pixels.alpha > (int(pixels.alpha.min()) + int(pixels.alpha.max())) // 2
    hidden = np.median(pixels.values[~seen], axis=0)
    if (pixels.values[seen] == hidden).all(axis=1).mean() < 0.9:
        return None
    return float(hidden.mean()) * 255 / np.iinfo(pixels.values.dtype).max


def convert(
    pictures: Sequence[Picture], shape: Shape, layout: Layout, *, every_row: bool = False
) -> tuple[NDArray[Any], dict[int, str]]:
    """(images, *shape): in bytes if every image fits them, and otherwise in float32.

    With `every_row`, an image that cannot be read keeps its row, and its fault is returned instead of raised.
    """
    if len(shape) != 3 or shape[0] > 4:
        raise InputError(
            f"{pictures[0].name} is an image, so the shape must be [channels, height, width] with 1 to 4 channels, "
            f"not {list(shape)}. Check data.shape."
        )
    _check_size(pictures, math.prod(shape))
    x = large.empty((len(pictures), *shape), np.uint8)
    remarks: dict[str, list[str]] = defaultdict(list)
    unread: dict[int, str] = {}
    for row, picture in enumerate(pictures):
        try:
            header, pixels = picture.header(), picture.pixels()
            for remark in _remarks(picture, header, pixels, shape, layout):
                remarks[remark].append(picture.name)
        except InputError as error:
            if not every_row:
                raise
            x[row], unread[row] = 0, str(error)
            continue
        planes = _planes(_on_scale(pixels, header.depth, layout), pixels.alpha, shape, layout)
        if planes.dtype != np.uint8 and x.dtype == np.uint8:
            x = large.mapped(x, np.asarray, np.float32)
        x[row] = planes
    for remark, names in remarks.items():
        events.warn("note", f"{len(names)} of {len(pictures)} images {remark}: {listing(names, 3)}")
    return x, unread


def _white(depth: Depth, layout: Layout) -> float:
    return (layout.white or {}).get(depth, _USUAL_WHITE[depth])


def _remarks(picture: Picture, header: Header, pixels: Pixels, shape: Shape, layout: Layout) -> list[str]:
    """What reading it under this layout loses. Refuses a picture that would be lost altogether."""
    remarks = ["have several frames, of which the first is read"] if header.more_frames else []
    if pixels.values.shape[:2] != tuple(shape[1:]):
        remarks.append(f"are resized to {shape[1]} by {shape[2]} pixels")
    if shape[0] < 3 and _has_colour(pixels):
        remarks.append("lose their colour, since the shape has one channel for it")
    if header.depth and (brightest := _brightest(pixels)):
        white = _white(header.depth, layout)
        if brightest > _OVERSHOOT * white:
            raise InputError(
                f"{picture.name} has values up to {brightest:g}, but in this federation's {header.depth} images white "
                f"is {white:g}. Rescale it, or set white.{header.depth} in data or the schema before training."
            )
        if 16 * _likely_white(header.depth, brightest) <= white:
            remarks.append(f"are nearly black where white is {white:g}, and may be on another scale")
    if pixels.alpha is not None and layout.background is None and not _keeps_alpha(shape):
        if _ink(pixels) is not None:
            raise InputError(
                f"{picture.name} is drawn in its transparency, which this federation ignores. Save it on a solid "
                "background, or set background in data or the schema before training."
            )
        if pixels.alpha.min() < 255:
            remarks.append("have transparency, which is ignored unless data.background is set")
    return remarks


def _on_scale(pixels: Pixels, depth: Depth | None, layout: Layout) -> NDArray[Any]:
    """Bytes, if no more is stored: such a picture is then resized exactly as its 8-bit twin is."""
    if depth is None:
        return pixels.values
    values = pixels.values.astype(np.float32) * np.float32(255 / _white(depth, layout))
    whole = values.round().clip(0, 255)
    values = whole.astype(np.uint8) if np.allclose(values, whole, rtol=1e-6, atol=0) else values
    return 255 - values if pixels.inverted else values


def _planes(values: NDArray[Any], alpha: NDArray[np.uint8] | None, shape: Shape, layout: Layout) -> NDArray[Any]:
    channels, height, width = shape
    in_bytes = values.dtype == np.uint8
    if alpha is not None and layout.background is not None:
        cover = alpha[:, :, None] / np.float32(255)
        mixed = values * cover + layout.background * (1 - cover)
        values = mixed.round().astype(np.uint8) if in_bytes else mixed
    if channels < 3 and values.shape[2] == 3:
        values = np.atleast_3d(np.asarray(Image.fromarray(values).convert("L")) if in_bytes else values @ _LUMA)
    planes = [values[:, :, index] for index in range(values.shape[2])] * (3 // values.shape[2] if channels > 2 else 1)
    if _keeps_alpha(shape):
        planes.append(np.full(values.shape[:2], 255, np.uint8) if alpha is None else alpha)
    if values.shape[:2] != (height, width):
        box = _middle(values.shape[1], values.shape[0], width / height) if layout.crop else None
        planes = [np.asarray(Image.fromarray(plane).resize((width, height), box=box)) for plane in planes]
    return np.stack(planes)


def _middle(width: int, height: int, proportion: float) -> tuple[float, float, float, float]:
    across, down = min(width, height * proportion), min(height, width / proportion)
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
