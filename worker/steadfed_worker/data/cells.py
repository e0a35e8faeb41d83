"""What a table's cell means: missing, a number, or a label."""

import math
import re
import unicodedata
from collections.abc import Iterable
from enum import Enum

_MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"})
# Missing among numbers, but real levels among labels.
_NO_NUMBER = frozenset({"none", "-", "--", "–", "—", ".", "missing", "unknown"})

_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?", re.ASCII)
_SPACED = re.compile(r"[+-]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^{mark}\d]\d*)?", re.ASCII) for mark in ".,"}


class Decimal(Enum):
    """The decimal mark, and the thousands separator that goes with it."""

    POINT = ".,"
    COMMA = ",."


def fold(text: str) -> str:
    """Names and labels match whatever their case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u200b", "").casefold().split())


def is_missing(cell: str, *, among_numbers: bool = False) -> bool:
    folded = fold(cell)
    return folded in _MISSING or (among_numbers and folded in _NO_NUMBER)


def number(cell: str, decimal: Decimal = Decimal.POINT) -> float | None:
    mark, separator = decimal.value
    text = fold(cell).replace("−", "-")
    if _SPACED.fullmatch(text):
        text = re.sub(r"[ '’]", "", text)
    if separator in text:
        if not _GROUPED[separator].fullmatch(text):
            return None
        text = text.replace(separator, "")
    text = text.replace(mark, ".")
    return value if _PLAIN.fullmatch(text) and math.isfinite(value := float(text)) else None


def decimal_votes(cells: Iterable[str]) -> tuple[dict[Decimal, int], str | None]:
    """How many cells only one decimal mark can explain, and a cell with a comma that both can."""
    votes, ambiguous = dict.fromkeys(Decimal, 0), None
    for cell in cells:
        if "," in cell or "." in cell:
            readings = [decimal for decimal in Decimal if number(cell, decimal) is not None]
            if len(readings) == 1:
                votes[readings[0]] += 1
            elif readings and "," in cell:
                ambiguous = ambiguous or cell
    return votes, ambiguous


def label(value: object, decimal: Decimal = Decimal.POINT) -> str:
    """A label's one spelling: `63.0` is `63`, and `Yes ` is `yes`."""
    text = fold(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    if re.fullmatch(r"[+-]?\d{1,1000}", text, re.ASCII):
        return str(int(text))
    if (numeric := number(text, decimal)) is None:
        return text
    return str(int(numeric)) if numeric.is_integer() else repr(numeric)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then text."""
    return sorted(
        labels, key=lambda text: (0, value, text) if (value := number(text)) is not None else (1, 0.0, fold(text))
    )
