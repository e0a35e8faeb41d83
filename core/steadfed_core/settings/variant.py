"""A choice among variants, such as the method or the compressor, and how settings name one.

A variant is one class in one file: its fields are its settings, and its methods are its behaviour. The package of
each family imports its variants, and that import is their registration.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from traceback import walk_tb
from typing import Any, Generic, NoReturn, TypeVar, get_args

from pydantic import ConfigDict, ValidationInfo
from pydantic_core import PydanticCustomError, core_schema

from steadfed_core.errors import InputError, RunError
from steadfed_core.settings.base import Section, expand_kind
from steadfed_core.settings.plugin import Plugin

# The validation context under which a plug-in's class is imported. It is for settings that this machine's user wrote.
LOAD_PLUGINS = {"load_plugins": True}


class Variant(Section):
    """`kind` is the variant's name in a settings file; for a plug-in's class, `package.module:Class`."""

    kind: str

    def written(self) -> Any:
        """Its form in stored settings."""
        return self.plain()

    @property
    def plugin(self) -> Plugin | None:
        """The user's code behind it, if there is any."""
        return self if isinstance(self, Plugin) else Plugin(name=self.kind) if ":" in self.kind else None


V = TypeVar("V", bound=Variant)


class Family(Generic[V]):
    """The annotation of a key that takes any subclass of `base` in `namespace`, by its `kind`.

    With `open_to_plugins` it also takes a user's own subclass. That is imported only under LOAD_PLUGINS. Settings
    from a coordinator or a stored run get a stand-in, which keeps the keys and runs nothing.
    """

    def __init__(self, base: type[V], namespace: Mapping[str, Any], *, open_to_plugins: bool = False) -> None:
        self._base, self._open = base, open_to_plugins
        classes = [each for each in namespace.values() if inspect.isclass(each) and issubclass(each, base)]
        self.members: dict[str, type[V]] = {
            kind: each for each in classes for kind in get_args(each.model_fields["kind"].annotation)
        }

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        written = core_schema.plain_serializer_function_ser_schema(lambda variant: variant.written())
        return core_schema.with_info_plain_validator_function(self._validate, serialization=written)

    def _validate(self, given: Any, info: ValidationInfo) -> Variant:
        if isinstance(given, self._base):
            return given
        given = {"kind": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            raise PydanticCustomError("model_type", "should be a mapping")
        if "kind" not in given:
            raise PydanticCustomError("union_tag_not_found", "needs a kind")
        if ":" in (kind := str(given["kind"])) and self._open:
            plugin = Plugin(name=kind)
            chosen = self._load(plugin) if info.context == LOAD_PLUGINS else _stand_in(self._base)
        elif (member := self.members.get(str(expand_kind(given)["kind"]))) is not None:
            chosen, given = member, expand_kind(given)
        else:
            context = {"tag": kind, "expected_tags": ", ".join(map(repr, self.members))}
            raise PydanticCustomError("union_tag_invalid", "unknown kind {tag}", context)
        return chosen.model_validate(given, context=info.context)

    def _load(self, plugin: Plugin) -> type[Variant]:
        try:
            found = plugin.load()
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        if not (inspect.isclass(found) and issubclass(found, self._base)):
            raise ValueError(f"{plugin.name} must be a subclass of steadfed.plugins.{self._base.__name__}")
        if lacking := sorted(found.__abstractmethods__):
            raise ValueError(f"{plugin.name} lacks {' and '.join(lacking)}. Define that in the class")
        return found


@cache
def _stand_in(base: type[Variant]) -> type[Variant]:
    def refuse(self: Variant, *_: object, **__: object) -> NoReturn:
        raise InputError(f"{self.kind} is a plug-in that was not loaded here.")

    body = dict.fromkeys(base.__abstractmethods__, refuse) | {"model_config": ConfigDict(extra="allow")}
    return type(f"Unloaded{base.__name__}", (base,), body | {"__module__": __name__})


def plugins_of(variants: Iterable[Variant | None]) -> list[Plugin]:
    return [plugin for variant in variants if variant is not None and (plugin := variant.plugin) is not None]


@contextmanager
def blaming(plugins: Iterable[Plugin]) -> Iterator[None]:
    """A fault that passed through one of these plug-ins becomes one line that says where it is."""
    homes = tuple(plugin.name.partition(":")[0] + "." for plugin in plugins)
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        for frame, _ in walk_tb(error.__traceback__):
            # One module may hold several plug-ins, and a package may keep one in a module of its own.
            if f"{(module := frame.f_globals.get('__name__'))}.".startswith(homes):
                owner = frame.f_code.co_qualname.partition(".")[0]
                with Plugin.model_construct(name=f"{module}:{owner}").blamed():
                    raise
        raise
