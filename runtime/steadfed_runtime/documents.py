"""A YAML file of settings: reading it, overriding keys, and errors that point at a line."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from steadfed_core.errors import InputError
from steadfed_core.settings.base import Section, SettingError, suggest
from steadfed_core.settings.plugin import Unquoted
from steadfed_core.settings.variant import LOAD_PLUGINS
from steadfed_runtime.text import read_text

S = TypeVar("S", bound=Section)

_MAX_BYTES = 20_000_000
_MAX_VALUES = 1_000_000  # aliases can make a small file expand without end


@dataclass
class Document:
    """Scalars stay text until a key's type is known: `1e-3` is then a number, `no` and `007` names."""

    name: str
    values: dict[str, Any]
    lines: dict[str, int] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path, example: str = "rounds: 100") -> Self:
        lines: dict[str, int] = {}
        values = parse_yaml(read_text(path, _MAX_BYTES), str(path), lines)
        if not isinstance(values, dict):
            raise InputError(f"{path} holds no settings. It needs lines such as `{example}`.")
        return cls(str(path), values, lines)

    @classmethod
    def of(cls, name: str, values: Mapping[str, Any]) -> Self:
        return cls(name, copy.deepcopy(dict(values)))

    def override(self, key: str, value: Any) -> None:
        """Set a dotted key; a number indexes a list."""
        *parents, last = key.split(".")
        node: Any = self.values
        for part in parents:
            slot = self._slot(node, part, key)
            child = node[slot] if isinstance(node, list) else node.get(slot)
            if child is None or isinstance(child, str):
                node[slot] = {} if child is None else {"kind": child}
            node = node[slot]
        slot = self._slot(node, last, key)
        node[slot] = copy.deepcopy(value)
        self.overridden.add(key)

    @staticmethod
    def _slot(node: Any, part: str, key: str) -> Any:
        if isinstance(node, dict) and part:
            return part
        if not isinstance(node, list):
            raise InputError(f"--set {key}: there is no such key. Write it like method.lr=0.1.")
        if not part.isdecimal() or int(part) > len(node):
            raise InputError(f"--set {key}: {part} indexes a list, so it must be from 0 to {len(node)}.")
        if int(part) == len(node):
            node.append(None)
        return int(part)

    def validate(self, section: type[S], *, load_plugins: bool = False) -> S:
        try:
            return section.model_validate(self.values, context=LOAD_PLUGINS if load_plugins else None)
        except ValidationError as failure:
            problems: dict[str, str] = {}
            for error in failure.errors():
                key, message = self._explain(error)
                problems.setdefault(key, f"{self._where(key)}: {message}")
            raise InputError("\n".join(list(problems.values())[:5])) from None

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns a SettingError into an InputError that says where the key is."""
        try:
            yield
        except SettingError as error:
            raise InputError(f"{self._where(error.key)}: {error}") from None

    def _where(self, key: str) -> str:
        if any(f"{key}.".startswith(f"{given}.") for given in self.overridden):
            return f"{self.name}, with --set"
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return f"{self.name}, line {self.lines[key]}" if key else self.name

    def _explain(self, error: ErrorDetails) -> tuple[str, str]:
        key, context, given = self._key(error), error.get("ctx", {}), error["input"]
        match error["type"]:
            case "unknown_key":
                key = f"{key}.{context['key']}".lstrip(".")
                if ":" in context["key"]:
                    return key, f"unknown key {key}. Put a space after the colon."
                return key, f"unknown key {key}. {context['advice']}"
            case "missing":
                return key, f"{key} is missing. Add it."
            case "union_tag_invalid":
                kinds = re.findall(r"'(\w+)'", context["expected_tags"].replace("'custom'", ""))
                return key, f"{key} has the unknown kind {context['tag']}. {suggest(context['tag'], kinds)}"
            case "union_tag_not_found":
                return key, f"{key} needs a kind, as in {{kind: ...}}. Add it."
            case "value_error":
                return key, f"{key or 'the settings'}: {context['error']}."
            case "model_type" | "model_attributes_type" | "dict_type":
                reason = "should be a mapping, as in {key: value}"
            case "float_parsing" | "float_type":
                reason = "should be a number, such as 0.5 or 1e-3"
            case "int_parsing" | "int_type" | "int_from_float":
                reason = "should be a whole number"
            case _:
                reason = re.sub(r"^\w+ should", "should", error["msg"])
        shown = "empty" if given is None else repr(given)[:60]
        hint = " To turn it off, write null." if given and str(given).lower() in ("none", "off", "false") else ""
        return key, f"{key} is {shown}, but {reason}.{hint}"

    def _key(self, error: ErrorDetails) -> str:
        """The error's place in the user's own keys, without the names of union members."""
        node: Any = self.values
        parts: list[str] = []
        for depth, part in enumerate(error["loc"], start=1):
            if (isinstance(node, dict) and part in node) or (
                isinstance(node, list) and isinstance(part, int) and part < len(node)
            ):
                node = node[part]  # type: ignore[index]
                parts.append(str(part))
            elif error["type"] == "missing" and depth == len(error["loc"]):
                parts.append(str(part))
        return ".".join(parts)


def parse_yaml(text: str, name: str, lines: dict[str, int] | None = None) -> Any:
    """Mappings, lists, text and None. Fills `lines` with the line of each dotted key."""
    budget = _MAX_VALUES
    found = {} if lines is None else lines

    def convert(node: yaml.Node, path: tuple[str, ...], depth: int) -> Any:
        nonlocal budget
        # An alias repeats long text, and a long key the path of all below it, so they count by their length.
        budget -= 1 + (sum(map(len, path)) + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)) // 100
        if budget < 0 or depth > 32:
            raise InputError(f"{name} is too large or too deeply nested to be settings.")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*path, str(index)), depth + 1) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else _text(node)
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(
                    f"{name}, line {line}: a list or mapping is used as a key. Use a name, or put it in quotes."
                )
            if key in own:
                raise InputError(f"{name}, line {line}: {'.'.join((*path, key))} is set twice. Keep one.")
            if key_node.tag.endswith(":merge") and (parents := _merged_mappings(value_node)):
                for parent in reversed(parents):
                    merged |= convert(parent, path, depth + 1)
            else:
                found[".".join((*path, key))] = line
                own[key] = convert(value_node, (*path, key), depth + 1)
        return merged | own

    try:
        root = _compose(_as_typed(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise InputError(
            f"{name}, line {mark.line + 1 if mark else 1}: this is not valid YAML ({error.problem}). "
            "Check the indentation, brackets and quotes on this line and the one before."
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name} is not valid YAML: {str(error).splitlines()[0]}.") from None
    return None if root is None else convert(root, (), 0)


def _merged_mappings(node: yaml.Node) -> list[yaml.Node]:
    """What follows `<<:`, if it is a mapping or a list of them."""
    nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return nodes if all(isinstance(each, yaml.MappingNode) for each in nodes) else []


def _text(node: Any) -> str:
    return str(node.value) if node.style else Unquoted(node.value)


def _compose(text: str) -> Any:
    """YAML forbids tabs, so they become spaces, of whichever usual width makes the lines fit."""
    for width in (2, 4) if "\t" in text else ():
        with suppress(yaml.YAMLError):
            return yaml.compose(text.expandtabs(width), Loader=yaml.SafeLoader)
    return yaml.compose(text.expandtabs(8), Loader=yaml.SafeLoader)


def _as_typed(text: str) -> str:
    """Undo what editors and web pages do to YAML: no-break spaces, curly quotes around a value."""
    text = text.replace("\u00a0", " ")
    text = re.sub(r"(?<=[:\-,\[{ ])“([^“”\"\n]*)”(?=[ ]*(?:[,\]}#]|$))", r'"\1"', text, flags=re.MULTILINE)
    return re.sub(r"\n---\s*\Z", "\n", text)


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """`KEY=VALUE` arguments, with YAML values."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as method.lr=0.1.")
        overrides.pop(key.strip(), None)
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides


class _Dumper(yaml.SafeDumper):
    def text(self, value: str) -> yaml.Node:
        """Quotes what YAML takes for text but a plug-in's options do not, such as 1e3."""
        stays_text = isinstance(Unquoted(value).typed(), str)
        return self.represent_scalar("tag:yaml.org,2002:str", str(value), None if stays_text else "'")


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Unquoted, lambda dumper, value: dumper.represent_data(value.typed()))


def to_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(
        dict(values), Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )


def locate(base: Path, path: Path) -> Path:
    """A path that a file in `base` gives, perhaps written for Windows."""
    found = base / path.expanduser()
    return (found if found.exists() else base / Path(str(path).replace("\\", "/")).expanduser()).resolve()


def changed_keys(old: Any, new: Any, prefix: str = "") -> list[str]:
    """The dotted keys at which two sets of settings differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            changed
            for key in old | new
            for changed in changed_keys(old.get(key), new.get(key), f"{prefix}.{key}".lstrip("."))
        ]
    return [] if old == new else [prefix]
