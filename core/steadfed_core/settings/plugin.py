"""A user's own code, named as `package.module:name`."""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import extract_tb
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from steadfed_core.errors import InputError
from steadfed_core.settings.base import BARE_KIND, Section


def _check_name(name: str) -> str:
    if name and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(f"{name!r} should be written as package.module:name")
    return name


class Unquoted(str):
    """Text that a settings file has without quotes. Among a plug-in's options, it may be a number or a truth value."""

    def typed(self) -> int | float | bool | str:
        if re.fullmatch(r"[+-]?(0|[1-9]\d{0,999})", self):
            return int(self)
        if re.fullmatch(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", self):
            return float(self)
        return {"true": True, "false": False}.get(self.lower(), str(self))


def _typed(value: Any) -> Any:
    """Settings files leave scalars as text until a type is known, and a plug-in's options have none."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return value.typed() if isinstance(value, Unquoted) else value


class Plugin(Section):
    """Written as {kind: "package.module:name", options: {...}}."""

    kind: Literal["custom"] = "custom"
    name: Annotated[str, AfterValidator(_check_name)]
    options: Annotated[dict[str, Any], BeforeValidator(_typed)] = Field(default_factory=dict)

    def load(self) -> Any:
        module, _, attribute = self.name.partition(":")
        try:
            with self.blamed():
                found = getattr(importlib.import_module(module), attribute, None)
        except InputError as error:
            if isinstance(error.__cause__, ModuleNotFoundError):
                raise InputError(
                    f"{error} Install it, or put it beside the experiment file or in this folder."
                ) from None
            raise
        if not callable(found):
            file = getattr(sys.modules.get(module), "__file__", None) or "no file"
            raise InputError(f"the module {module} ({file}) has no function or class {attribute}. Check {self.name}.")
        return found

    def call(self, *arguments: Any) -> Any:
        function = self.load()
        with self.blamed():
            return function(*arguments, **self.options)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """A fault in the user's code becomes one line that says where it is."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            file = getattr(sys.modules.get(self.name.partition(":")[0]), "__file__", None)
            frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename == file]
            where = f" ({file}, line {frames[-1].lineno})" if frames else ""
            said = " ".join(str(error).split())
            raise InputError(f"{self.name} failed with {type(error).__name__}: {said}{where}.") from error


class PluginChoice(Section):
    """A plug-in on a command line."""

    plugin: Annotated[Plugin, BARE_KIND]
