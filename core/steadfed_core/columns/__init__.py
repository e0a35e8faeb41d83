"""The kinds of a table's column. Each file has one: its settings, its inputs, and how `init` chooses it."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from steadfed_core.columns.base import Column, Values
from steadfed_core.columns.category import Category
from steadfed_core.columns.date import Date
from steadfed_core.columns.levels import Levels
from steadfed_core.columns.number import Number
from steadfed_core.columns.text import Text

_NUMBER = Number()


def _spelled_out(value: Any) -> Any:
    """A bare word stands for {kind: word}. A plain number stays the bare word, which released workers know."""
    if value in ("number", {"kind": "number"}):
        return "number"
    return {"kind": value} if isinstance(value, str) else value


def _form(value: Any) -> str | None:
    if isinstance(value, list | tuple):
        return "[levels]"
    if isinstance(value, str):
        return "(number)"
    kind = value.get("kind") if isinstance(value, dict) else getattr(value, "kind", None)
    return None if kind is None else str(kind)


# A column as a file writes it.
Written = Annotated[
    Annotated[Literal["number"], Tag("(number)")]
    | Annotated[list[str], Field(min_length=1), Tag("[levels]")]
    | Annotated[Number, Tag("number")]
    | Annotated[Category, Tag("category")]
    | Annotated[Date, Tag("date")]
    | Annotated[Text, Tag("text")],
    Discriminator(_form),
    BeforeValidator(_spelled_out),
]


def column_of(written: Written) -> Column:
    if isinstance(written, list):
        return Levels(levels=written)
    return _NUMBER if isinstance(written, str) else written


def expand(columns: Mapping[str, Column], raw: Values, xp: Any) -> Values:
    """From one raw value for each column to the unscaled inputs. `xp` is numpy or torch, whichever `raw` is."""
    spans = pairwise(accumulate((column.raw_width for column in columns.values()), initial=0))
    parts = [column.inputs(raw[:, start:end], xp) for column, (start, end) in zip(columns.values(), spans, strict=True)]
    return xp.concat(parts, axis=1)
