"""Reads an experiment's data files."""

from pathlib import Path

from steadfed._experiment.array_sources import read_arrays
from steadfed._experiment.settings import Data, Digits, TableFiles
from steadfed_core.settings.base import SettingError
from steadfed_worker.data import cells
from steadfed_worker.data import table_formats as tables
from steadfed_worker.data.arrays import Arrays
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
    else:
        sources = list(read_arrays(data, paths))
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
