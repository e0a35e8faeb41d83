"""Reads folders of images, as CLASS/image or SITE/CLASS/image."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.layout import Layout
from steadfed_runtime import events
from steadfed_worker.data.arrays import Arrays, Shape
from steadfed_worker.data.images.conversion import convert, settle
from steadfed_worker.data.images.decoding import Picture, suffixes

_LITTER = frozenset({".ds_store", "thumbs.db", "desktop.ini", "__macosx", ".ipynb_checkpoints", ".git"})


def read_images(
    folders: Sequence[Path],
    shape: Shape | None,
    layout: Layout,
    *,
    with_labels: bool = True,
    settled: bool = True,
    every_row: bool = False,
) -> list[Arrays]:
    """Unless the shape and the layout are `settled`, the images fill them in."""
    files = [image_files(folder, with_labels=with_labels) for folder in folders]
    pictures = [[Picture(str(file), file) for file in some] for some in files]
    if not settled or shape is None:
        shape, layout = settle([picture for some in pictures for picture in some], shape, layout)
    results = []
    for folder, some, images in zip(folders, files, pictures, strict=True):
        names = [Path(file.name) if file == folder else file.relative_to(folder) for file in some]
        others = {"file": np.array([name.as_posix() for name in names])}
        if with_labels and len(names[0].parts) == 3:
            others["site"] = np.array([name.parts[0] for name in names])
        labels = np.array([name.parent.name if with_labels else "" for name in names])
        x, unread = convert(images, shape, layout, every_row=every_row)
        results.append(Arrays(folder, x, labels, others, layout, unread))
    return results


def image_files(folder: Path, *, with_labels: bool) -> list[Path]:
    """Sorted. A note names every other file."""
    if not with_labels and folder.is_file():
        return [folder]
    wanted = "as CLASS/image or SITE/CLASS/image" if with_labels else "in it or in folders under it"
    images, left_out = list[Path](), list[Path]()
    for file in sorted(_walk(folder, ())) if folder.is_dir() else ():
        usable = file.suffix.lower() in suffixes() and not file.name.startswith(".") and not file.is_dir()
        (images if usable and not (with_labels and file.parent == folder) else left_out).append(file)
    others = listing((file.relative_to(folder).as_posix() for file in left_out), 5)
    if not images:
        raise InputError(f"{folder} needs its images {wanted}{f', but has only {others}' if others else ''}.")
    depths = {file: len(file.relative_to(folder).parts) for file in images}
    usual = Counter(depths.values()).most_common(1)[0][0]
    if with_labels and (odd := next((file for file in images if depths[file] != usual or usual > 3), None)):
        raise InputError(f"{folder} needs its images {wanted}, all at one depth, but has {odd.relative_to(folder)}.")
    if left_out:
        kinds = listing(Counter(file.suffix.lower() or "no suffix" for file in left_out), 20)
        events.warn("note", f"{folder}: left out what is hidden, in no class or no image ({kinds}): {others}")
    return images


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Its files, also through links; and the folders under it that are hidden or empty."""
    try:
        entries = [entry for entry in folder.iterdir() if entry.name.lower() not in _LITTER]
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from None
    above = (*above, folder.resolve())
    if not entries and len(above) > 1:
        yield folder
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith(".") and entry.resolve() not in above:
            yield from _walk(entry, above)
        elif not entry.name.startswith("._"):
            yield entry
