"""Reads all of an experiment's arrays or images together, so that one shape and one layout fit them."""

from collections.abc import Sequence
from pathlib import Path

from steadfed._experiment.settings import ArrayFiles, LoadedFiles
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.layout import Layout
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.images.folders import read_images
from steadfed_worker.data.leaf import read_leaf
from steadfed_worker.data.libsvm import read_libsvm
from steadfed_worker.data.npz import read_npz

_READERS = {"arrays": read_npz, "leaf": read_leaf, "libsvm": read_libsvm}


def read_arrays(data: ArrayFiles | LoadedFiles, paths: Sequence[Path]) -> list[Arrays]:
    layout = Layout(**data.layout_keys())
    if isinstance(data, LoadedFiles):
        from steadfed_worker.data.loaders.reading import read_custom  # it imports torch

        return read_custom(data, paths, data.shape, layout, settled=False)
    if data.kind != "images":
        return _READERS[data.kind](paths, data.shape, layout)
    if data.shape is not None and (len(data.shape) != 3 or data.shape[0] > 4):
        raise SettingError("data.shape", "data.shape must be [channels, height, width], with 1 to 4 channels.")
    return read_images(paths, data.shape, layout, settled=False)
