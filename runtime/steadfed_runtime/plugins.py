"""Where a user's own modules are looked for: among installed packages, then in the folders named here."""

import importlib
import os
import sys
import time
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from steadfed_core.settings.plugin import Plugin
from steadfed_runtime import events


class _Search:
    """Python keeps one module of each name, so a second experiment's `net.py` has to displace the first's."""

    def __init__(self) -> None:
        self.latest: list[Path] = []
        self._appended: list[str] = []  # our part of sys.path
        self._imported_before: dict[Path, set[str]] = {}  # the modules that predate each folder's first search
        self._searched_at = 0

    def start_with(self, folders: list[Path]) -> None:
        others = [entry for entry in sys.path if entry not in self._appended]
        self._appended = [
            entry for entry in dict.fromkeys([*map(str, folders), *self._appended]) if entry not in others
        ]
        sys.path[:] = [*others, *self._appended]
        importlib.invalidate_caches()
        for folder in self._imported_before:
            self._forget_if_outdated(folder)
        for folder in folders:
            self._imported_before.setdefault(folder, set(sys.modules))
        self.latest, self._searched_at = folders, time.time_ns()

    def _forget_if_outdated(self, folder: Path) -> None:
        """Unload a folder's modules if one is now found elsewhere or has been edited. They may import one another."""
        files: dict[str, Path] = {}
        for name in sys.modules.keys() - self._imported_before[folder]:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and _holds(folder, name, file):
                files[name] = Path(file)
        tops = {name.partition(".")[0] for name in files}
        moved = any((place := _place(top)) and not _holds(folder, top, place) for top in tops)
        if moved or any(file.is_file() and file.stat().st_mtime_ns > self._searched_at for file in files.values()):
            for name in files.keys() | tops:
                sys.modules.pop(name, None)


def _holds(folder: Path, name: str, file: str) -> bool:
    """Whether `file` is what importing `name` from `folder` could give."""
    start = str(folder / name.partition(".")[0])
    return file == start or file.startswith((start + ".", start + os.sep))


def _place(top: str, folders: list[Path] | None = None) -> str | None:
    """The file that a fresh import would read, or the folder of a package that has no __init__.py."""
    spec = PathFinder.find_spec(top, None if folders is None else list(map(str, folders)))
    return None if spec is None else spec.origin or next(iter(spec.submodule_search_locations or ()), None)


_search = _Search()


def search_in(*folders: Path) -> None:
    """Look for plug-ins in these folders: after everything that is installed, and before folders named earlier."""
    _search.start_with([folder.absolute() for folder in folders])


def searched() -> list[Path]:
    """The folders of the latest `search_in`, in order."""
    return list(_search.latest)


def sources(folders: Sequence[Path]) -> dict[Path, Path]:
    """By its path in its folder, each source file of the modules and packages that were imported from these folders."""
    found: dict[Path, Path] = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        for folder in folders:
            if isinstance(file, str) and file.endswith(".py") and _holds(folder, name, file):
                files = [Path(file), *(folder / name.partition(".")[0]).rglob("*.py")]
                found |= {each.relative_to(folder): each for each in files}
    return found


def warn_if_hidden(plugin: Plugin) -> None:
    """Say so if a loaded plug-in is not the file of that name in the searched folders."""
    top = plugin.name.partition(":")[0].partition(".")[0]
    nearby, used = _place(top, _search.latest), getattr(sys.modules.get(top), "__file__", None)
    if nearby and used and Path(nearby).is_file() and Path(nearby).resolve() != Path(used).resolve():
        events.warn("note", f"{plugin.name} comes from {used}, which hides {nearby}. Rename that file to use it")
