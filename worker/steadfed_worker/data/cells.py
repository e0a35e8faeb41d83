"""What a table's cell means: missing, a number, or a label."""

import decimal as decimal_types
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import datetime, time, timedelta
from enum import Enum
from functools import lru_cache
from typing import ClassVar

import numpy as np

_MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"})
# Missing among numbers, but real levels among labels.
_NO_NUMBER = frozenset({"none", "-", "--", "–", "—", ".", "missing", "unknown"})
SPREADSHEET_ERRORS = frozenset({"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"})
TRUTHS = {"false": 0, "true": 1}

_PLAIN = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?", re.ASCII)
_SPACED = re.compile(r"[+-]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^{mark}\d]\d*)?", re.ASCII) for mark in ".,"}
_LAKHS = re.compile(r"[+-]?[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d*)?", re.ASCII)
_CURRENCY = r"[a-z]{0,2}[$¢-¥฿₠-₿]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|brl|kr|rs|zł"
_AMOUNT = re.compile(
    rf"(?P<sign>[+-]?) ?(?:(?P<before>{_CURRENCY}|%)\.? ?)?(?P<digits>[+-]?[.,]?\d(?:[\d.,'’]| (?=\d))*+)(?P<minus>-?)"
    rf" ?(?P<after>{_CURRENCY}|[%‰]|(?:°|[^\W\d_])[\w/]{{0,11}})?"
)


class Decimal(Enum):
    """The decimal mark, and the thousands separator that goes with it."""

    POINT = ".,"
    COMMA = ",."


class Stored(str):
    """A number that its file stores as a number, written out exactly. No decimal mark applies to it."""

    __slots__ = ()
    __hash__ = str.__hash__
    precision: ClassVar[Callable[[float], object]] = float

    def __eq__(self, other: object) -> bool:
        """The text 1.125 may be another number, even in the same column."""
        return isinstance(other, Stored) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Stored32(Stored):
    __slots__ = ()
    precision = np.float32


class Stored16(Stored):
    __slots__ = ()
    precision = np.float16


def written(value: object, kind: type[Stored] = Stored) -> str:
    """The cell for a typed value. Dates and times are in ISO 8601, and a duration is its seconds."""
    match value:
        case float() | decimal_types.Decimal():
            text = str(value).removesuffix(".0")
            return kind(text) if "." in text else text
        case str() | int():
            return str(value)
        case None:
            return ""
        case datetime() if value.time() == time():
            return str(value.date())
        case timedelta():
            return written(value.total_seconds())
        case bytes():
            return value.decode(errors="replace")
        case _:
            return str(value)


def fold(text: str) -> str:
    """Names and labels match whatever their case, spacing or Unicode form."""
    if text.isascii():
        return " ".join(text.lower().split())
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u200b", "").replace("\ufeff", "").casefold().split())


def is_missing(cell: str, *, among_numbers: bool = False) -> bool:
    folded = fold(cell)
    return folded in _MISSING or (among_numbers and (folded in _NO_NUMBER or folded in SPREADSHEET_ERRORS))


def number(cell: str, decimal: Decimal = Decimal.POINT) -> float | None:
    text = _digits(cell, decimal)
    return value if text is not None and math.isfinite(value := float(text)) else None


def _digits(cell: str, decimal: Decimal) -> str | None:
    """A number as Python writes it, but with all its zeros."""
    if cell[:1].isalpha():
        return None
    if isinstance(cell, Stored) or ((decimal is Decimal.POINT or "." not in cell) and _PLAIN.fullmatch(cell)):
        return cell
    mark, separator = ".," if decimal is Decimal.POINT else ",."
    text = fold(cell).replace("−", "-").replace("–", "-")
    if _SPACED.fullmatch(text):
        text = re.sub(r"[ '’]", "", text)
    if separator in text:
        if not (_GROUPED[separator].fullmatch(text) or (separator == "," and _LAKHS.fullmatch(text))):
            return None
        text = text.replace(separator, "")
    text = text.replace(mark, ".")
    return text if _PLAIN.fullmatch(text) else None


def split_unit(cell: str) -> tuple[str, str]:
    """A cell's number and its unit, which may be empty: `$1,200`, `45 %`, or the accountant's `(3.50)` for -3.50."""
    if isinstance(cell, Stored) or _PLAIN.fullmatch(cell):
        return cell, ""
    text = fold(cell).replace("−", "-")
    bracketed = text.endswith(")") and text.count("(") == 1
    found = _AMOUNT.fullmatch(text[:-1].replace("(", "") if bracketed else text)
    if found is None or (found["before"] and found["after"]) or re.fullmatch(r"e\d+", found["after"] or ""):
        return cell, ""
    if (bracketed and not re.match(r"\D*\(", text)) or (found["minus"] and found["after"]):
        return cell, ""
    return "-" * bracketed + found["minus"] + found["sign"] + found["digits"], found["before"] or found["after"] or ""


@lru_cache(maxsize=256)
def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def label(value: object, decimal: Decimal = Decimal.POINT) -> str:
    """A label by its meaning: `63.0` and `063` are `63`, and `Yes ` is `yes`."""
    if isinstance(value, Stored):
        exact = float(value)
        return str(int(exact)) if exact.is_integer() else repr(float(str(type(value).precision(exact))))
    text = fold(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    if text[:1].isalpha():
        return text
    if re.fullmatch(r"[+-]?\d{1,1000}", text, re.ASCII):
        return str(int(text))
    if (numeric := number(text, decimal)) is None:
        return text
    return str(int(numeric)) if numeric.is_integer() else repr(numeric)


def code(cell: str, decimal: Decimal = Decimal.POINT) -> str:
    """A label with the zeros that may tell two codes apart: `038.9` and `38.90` stay, but `63.0` is `63`."""
    digits = None if isinstance(cell, Stored) else _digits(cell, decimal)
    found = digits and re.fullmatch(r"\+?(-?0\d+)(?:\.0*)?|\+?(-?0\d+\.\d+|-?\d+\.0*+\d+0)", digits)
    return found[1] or found[2] if found else label(cell, decimal)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then text."""
    return sorted(
        labels, key=lambda text: (0, value, text) if (value := number(text)) is not None else (1, 0.0, fold(text))
    )
