"""Values as one line of YAML, for a file that people will read and edit."""

import json
import re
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
