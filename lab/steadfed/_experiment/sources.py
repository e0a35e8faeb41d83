"""Reads an experiment's data files."""

from pathlib import Path

from steadfed._experiment.settings import Data, Digits, LoadedFiles, TableFiles
from steadfed_core.settings.base import SettingError
from steadfed_worker.data import cells
from steadfed_worker.data import table_formats as tables
from steadfed_worker.data.arrays import Arrays, read_libsvm, read_npz
from steadfed_worker.data.collections import read_custom, read_images, read_leaf
from steadfed_worker.data.rows import Source, labelled

_SUFFIXES = {
    "table": tables.SUFFIXES,
    "leaf": (".json",),
    "arrays": (".npz",),
    "libsvm": (".libsvm", ".svm", ".svmlight", ".txt", ""),
}


def read_sources(data: Data) -> tuple[list[Source], list[Source]]:
    """What `path` holds, and what `test_path` holds."""
    if isinstance(data, Digits):
        from sklearn.datasets import load_digits

        digits = load_digits()
        return [Arrays(Path("digits"), digits.images[:, None].astype("uint8"), digits.target)], []
    train = list_files(data.path, data.kind, "data.path")
    paths = train + (list_files(data.test_path, data.kind, "data.test_path") if data.test_path else [])
    sources: list[Source]
    if isinstance(data, TableFiles):
        regression = data.task == "regression"
        sources = [labelled(tables.read_table(path, data.target), data.target, regression=regression) for path in paths]
    elif isinstance(data, LoadedFiles):
        sources = [read_custom(data, path, data.shape) for path in paths]
    elif data.kind == "libsvm":
        sources = list(read_libsvm(paths, data.shape[0] if data.shape else None))
    elif data.kind == "images":
        if data.shape is not None and (len(data.shape) != 3 or data.shape[0] not in (1, 3)):
            raise SettingError("data.shape", "data.shape must be [channels, height, width], with 1 or 3 channels.")
        first = read_images(paths[0], data.shape)
        sources = [first, *(read_images(path, first.x.shape[1:]) for path in paths[1:])]
    else:
        sources = [(read_leaf if data.kind == "leaf" else read_npz)(path, data.shape) for path in paths]
    return sources[: len(train)], sources[len(train) :]


def list_files(path: Path, kind: str, key: str) -> list[Path]:
    if not path.exists():
        raise SettingError(key, f"{key}: {path} does not exist.\nA relative path starts at the experiment file.")
    if not path.is_dir() or kind not in _SUFFIXES:
        return [path]
    found = [
        file
        for file in path.iterdir()
        if file.is_file()
        and not file.name.startswith((".", "~$"))
        and not file.name.lower().startswith(("readme", "license", "licence"))
        and Path(file.name.lower().removesuffix(".gz")).suffix in _SUFFIXES[kind]
    ]
    if not found:
        raise SettingError(key, f"{key}: {path} has no {_SUFFIXES[kind][0]} file.\nCheck the path and data.kind.")
    return sorted(found, key=lambda file: cells.fold(file.name))
