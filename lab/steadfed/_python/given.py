"""Objects from the caller's own process, passed to code that expects a plug-in's name."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from torch import nn

from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin

BACKBONE, ROWS = (Plugin(name=f"{__name__}:{name}") for name in ("backbone", "rows"))

_given: dict[str, ContextVar[Any]] = {each.name: ContextVar(each.name, default=None) for each in (BACKBONE, ROWS)}


def backbone(_shape: Sequence[int]) -> nn.Module:
    """A copy, so that the caller's module is never trained."""
    module: nn.Module | None = _given[BACKBONE.name].get()
    if module is None:
        raise InputError(
            "this backbone was a module passed to steadfed.fit, and files hold no code.\n"
            "Pass the same module to steadfed.load as backbone=, or its function's name as --backbone."
        )
    return copy.deepcopy(module)


def rows(_path: Path) -> Any:
    return _given[ROWS.name].get()


@contextlib.contextmanager
def giving(plugin: Plugin, value: object, label: str) -> Iterator[None]:
    """Errors call it by its `label`."""
    token = _given[plugin.name].set(value)
    try:
        with renaming({plugin.name: label}):
            yield
    finally:
        _given[plugin.name].reset(token)


@contextlib.contextmanager
def renaming(labels: dict[str, str]) -> Iterator[None]:
    """So that errors name the caller's objects, and not what stood in for them."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for name, label in labels.items():
            message = message.replace(name, label)
        error.args = (message,)
        raise
