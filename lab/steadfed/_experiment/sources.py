"""Reads an experiment's data files."""

import re
from collections import Counter
from pathlib import Path

from steadfed._experiment.array_sources import read_arrays
from steadfed._experiment.notation import settle
from steadfed._experiment.settings import Data, Digits, TableFiles
from steadfed_core.errors import listing
from steadfed_core.settings.base import SettingError
from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data import table_formats as tables
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.header import Wanted
from steadfed_worker.data.rows import Source, labelled
from steadfed_worker.data.table import Table
from steadfed_worker.site import site_name

_SUFFIXES = {
    "table": tables.SUFFIXES,
    "leaf": (".json",),
    "arrays": (".npz",),
    "libsvm": (".libsvm", ".svm", ".svmlight", ".txt", ""),
}
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e)([\W_].*)?\.(txt|md|rst|pdf)|readme(\.\w+)?|licen[cs]e")


def read_sources(data: Data) -> tuple[list[Source], list[Source]]:
    """What `path` holds, and what `test_path` holds."""
    if isinstance(data, Digits):
        from sklearn.datasets import load_digits

        digits = load_digits()
        return [Arrays(Path("digits"), digits.images[:, None].astype("uint8"), digits.target)], []
    train = list_files(data.path, data.kind, "data.path")
    paths = train + (list_files(data.test_path, data.kind, "data.test_path") if data.test_path else [])
    sources: list[Source] = [*(_read_tables(data, paths) if isinstance(data, TableFiles) else read_arrays(data, paths))]
    return sources[: len(train)], sources[len(train) :]


def _read_tables(data: TableFiles, paths: list[Path]) -> list[Table]:
    wanted = Wanted(data.target, list(data.columns or ()), data.notation.header if data.notation else None)
    return as_settled(data, [tables.read_table(path, wanted) for path in paths])


def as_settled(data: TableFiles, found: list[Table]) -> list[Table]:
    """Tables as they were read, under the experiment's notation and without rows that lack a target."""
    regression = data.task == "regression"
    numeric = tables.number_columns(data.columns, data.target if regression else None) if data.columns else None
    settled = settle(found, data.notation, numeric)
    return [labelled(table, data.target, regression=regression) for table in settled]


def list_files(path: Path, kind: str, key: str) -> list[Path]:
    """A folder's data files. A note names whatever else it holds, but for hidden files and its own documentation."""
    if not path.exists():
        raise SettingError(key, f"{key}: {path} does not exist.\nA relative path starts at the experiment file.")
    if not path.is_dir() or kind not in _SUFFIXES:
        return [path]
    entries = sorted(filter(_may_be_data, path.iterdir()), key=lambda file: cells.fold(file.name))
    files = [file for file in entries if file.is_file()]
    found = [file for file in files if tables.suffix_of(file) in _SUFFIXES[kind]]
    if not found and kind == "table":  # beside other tables, such a file could be anything
        found = [file for file in files if tables.suffix_of(file) in (".dat", ".psv", ".prn")]
    taken = set(found)
    others = listing((file.name + "/" * file.is_dir() for file in entries if file not in taken), 30)
    if not found:
        only = f", only {others}" if others else ""
        raise SettingError(key, f"{key}: {path} has no {_SUFFIXES[kind][0]} file{only}.\nCheck the path and data.kind.")
    if others:
        events.warn("note", f"{path}: left out {others}. Only files such as NAME{_SUFFIXES[kind][0]} are read")
    if twice := [name for name, count in Counter(map(site_name, found)).items() if count > 1]:
        events.warn("note", f"{path}: several files are named {listing(twice)}, and all are read. Remove any copy")
    return found


def _may_be_data(path: Path) -> bool:
    return not path.name.startswith((".", "~$")) and not _DOCUMENTATION.fullmatch(path.name.lower())
