"""Other people's text, made fit to print."""

import re

_LONGEST = 200


def printable(text: str) -> str:
    """On one line, and with nothing that steers a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def literal(text: str) -> str:
    """One plain word stays as it is. Other text is quoted, so it can neither steer a terminal nor pose as prose."""
    if len(text) > _LONGEST:
        return f"{text[:_LONGEST]!r}... ({len(text)} characters)"
    return text if re.fullmatch(r"[\w.+-]+", text) and text.isprintable() else repr(str(text))
