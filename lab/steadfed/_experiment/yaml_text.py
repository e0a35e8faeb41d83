"""Values as one line of YAML, for a file that people will read and edit."""

import json
import os
import re
from pathlib import Path
from typing import Any


def flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    return "[" + ", ".join(map(flow, value)) + "]" if isinstance(value, list) else quoted(str(value))


def quoted(text: str) -> str:
    """Plain where YAML would read it back unchanged."""
    plain = re.fullmatch(r"(-?\w|\.+/|/)[\w./-]*", text) and text.lower() not in ("null", "yes", "no", "on", "off")
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable() or "“" in text)


def path_from(file: Path, path: Path) -> str:
    """`path` as a settings file at `file` writes it."""
    return quoted(Path(os.path.relpath(path.resolve(), file.resolve().parent)).as_posix())
