"""Decides whether a file's 4.250 is four and a quarter, or four thousand and more."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from steadfed_core.settings.notation import DecimalMark
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal

_ENOUGH = 200  # clear cells of one column
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


@dataclass
class Evidence:
    """What some columns show of their decimal mark."""

    votes: Counter[Decimal] = field(default_factory=Counter)  # cells that only one mark explains
    doubt: tuple[str, str] | None = None  # a column and a cell that both explain; one with a comma if there is any
    has_commas: bool = False

    @classmethod
    def of(cls, name: str, column: Sequence[str]) -> "Evidence":
        found, texts, numbers = cls(), 0, 0
        joined = "".join(column)
        for cell in dict.fromkeys(column) if "." in joined or "," in joined else ():
            if isinstance(cell, cells.Stored):
                continue
            digits = cell if _EITHER.fullmatch(cell) else cells.split_unit(cell)[0]
            if _EITHER.fullmatch(digits):
                if found.doubt is None or ("," in digits and "," not in found.doubt[1]):
                    found.doubt = name, cell
            elif len(readings := [mark for mark in Decimal if cells.number(digits, mark) is not None]) == 1:
                found.votes[readings[0]] += 1
            elif not readings:
                texts += 1
                if texts > numbers + _ENOUGH:
                    break
                continue
            numbers += 1
            found.has_commas |= "," in digits
            if found.votes.total() >= _ENOUGH:
                break
        return found

    @classmethod
    def joined(cls, parts: Iterable["Evidence"]) -> "Evidence":
        parts = list(parts)
        doubts = [part.doubt for part in parts if part.doubt]
        return cls(
            sum((part.votes for part in parts), Counter()),
            max(doubts, key=lambda doubt: "," in doubt[1], default=None),
            any(part.has_commas for part in parts),
        )

    @property
    def mark(self) -> Decimal | None:
        return max(Decimal, key=self.votes.__getitem__) if self.votes else None


def resolve(cell: str, agreed: DecimalMark | None, elsewhere: Decimal | None, separator: str) -> Decimal | None:
    """The mark of a file whose numbers are all like `cell`, which both marks explain. None if nothing settles it.

    `elsewhere` is the mark that the file's other columns show, which may be no numbers at all.
    """
    if "," not in cell and separator == "," and agreed != "quoted_comma":
        return Decimal.POINT
    if agreed is not None:
        mark = Decimal.POINT if agreed == "point" else Decimal.COMMA
        return mark if elsewhere in (None, mark) else None
    if elsewhere is not None:
        return elsewhere
    return Decimal.POINT if "," not in cell else Decimal.COMMA if separator == ";" else None


def common_mark(files: Iterable[tuple[Evidence, str]]) -> DecimalMark | None:
    """What to tell later files, from each of these with its separator. None if they have no comma in any number."""
    marks: Counter[tuple[Decimal | None, bool]] = Counter()
    grouped = False
    for evidence, separator in files:
        guess = Decimal.COMMA if separator == ";" and evidence.has_commas else None
        marks[evidence.mark or guess, separator == ","] += 1
        grouped |= evidence.mark is Decimal.POINT and evidence.has_commas
    if not marks[Decimal.COMMA, True] + marks[Decimal.COMMA, False]:
        return "point" if grouped else None
    if marks[Decimal.COMMA, True] > marks[Decimal.POINT, True]:
        return "quoted_comma"
    return "comma" if marks[Decimal.COMMA, False] > marks[Decimal.POINT, False] else None
