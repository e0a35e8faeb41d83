"""Reads the JSON of LEAF, the benchmark of Caldas et al."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.layout import Layout
from steadfed_runtime import events
from steadfed_runtime.text import read_text
from steadfed_worker.data.arrays import Arrays, Shape, as_arrays, in_one_shape

_MAX_BYTES = 500_000_000
_MAX_VALUES = 2**26  # while it is parsed, each is a Python object
_MAX_NAME = 1000  # every row gets room for the longest label or user


def read_leaf(paths: Sequence[Path], shape: Shape | None, layout: Layout, *, with_labels: bool = True) -> list[Arrays]:
    """Each row's owner is in the array `user`."""
    found = [as_arrays(path, _arrays(path, with_labels=with_labels), layout, with_labels=with_labels) for path in paths]
    return in_one_shape(found, shape)


def _parse(path: Path) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise InputError(f"{path} has the key {twice[:40]!r} twice in one object. Merge the two, or rename one.")
        if isinstance(found.get("x"), list):  # at once, so that only one user's numbers are objects at a time
            try:
                with np.errstate(over="ignore"):
                    found["x"] = np.array(found["x"], dtype=np.float32)
            except (ValueError, TypeError, OverflowError):
                found["x"] = None
        return found

    text = read_text(path, _MAX_BYTES)
    if (values := sum(map(text.count, ",[{"))) > _MAX_VALUES:
        raise InputError(
            f"{path} has about {values:,} values, over the limit of {_MAX_VALUES:,}. Split it, or save it as NPZ."
        )
    try:
        return json.loads(text, object_pairs_hook=mapping)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Copy it again.") from None
    except (RecursionError, ValueError, MemoryError):
        raise InputError(f"{path} is nested too deeply, or too large for this machine, to be read as LEAF.") from None


def _arrays(path: Path, *, with_labels: bool) -> dict[str, NDArray[Any]]:
    content = _parse(path)
    users = content.get("user_data") if isinstance(content, dict) else None
    if not isinstance(users, dict):
        raise InputError(f"{path} needs user_data, with lists x and y for each user.")
    for name, user in users.items():
        if problem := _problem(name, user, with_labels=with_labels):
            raise InputError(f"{path}: the user {name[:40]!r} {problem}.")
    listed = content.get("users") if isinstance(content.get("users"), list) else ()
    filled = {name: user for name, user in users.items() if len(user["x"])}
    if not filled:
        raise InputError(f"{path} has no rows. Add data, or leave this site out.")
    if empty := [name for name in dict.fromkeys([*map(str, listed), *users]) if name not in filled]:
        events.warn("note", f"{path} has no rows for these users: {listing(empty)}")
    shapes = {user["x"].shape[1:]: name for name, user in filled.items()}
    if len(shapes) > 1:
        seen = listing(f"{list(shape)} for {name[:40]!r}" for shape, name in shapes.items())
        raise InputError(f"{path}: the users' rows differ in shape: {seen}. Give them all one length.")
    found = {
        "x": np.concatenate([user["x"] for user in filled.values()]),
        "user": np.repeat(list(filled), [len(user["x"]) for user in filled.values()]),
    }
    if with_labels:
        found["y"] = np.array([_label(label) for user in filled.values() for label in user["y"]])
    return found


def _label(label: Any) -> Any:
    return label[0] if isinstance(label, list) and len(label) == 1 else label


def _problem(name: str, user: Any, *, with_labels: bool) -> str | None:
    if len(name) > _MAX_NAME:
        return f"has a name of over {_MAX_NAME} characters. Shorten it"
    if not isinstance(user, dict) or not isinstance(user.get("x"), np.ndarray):
        return "needs a list x of numeric rows, all of one length"
    if not with_labels:
        return None
    if not isinstance(user.get("y"), list):
        return "needs a list y of labels"
    if len(user["y"]) != len(user["x"]):
        return f"has {len(user['x'])} rows in x but {len(user['y'])} labels in y. Give each row one label"
    for row, label in enumerate(map(_label, user["y"]), start=1):
        if not isinstance(label, str | int | float) or not 0 < len(str(label).strip()) <= _MAX_NAME:
            return f"has {json.dumps(label, default=str)[:40]} as the label of row {row}. Give it one number or word"
    return None
