"""Which cells are the same label. `63.0` is `63`, but `038.9` and `38.9` may be two codes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from steadfed_runtime import events
from steadfed_worker.data import cells
from steadfed_worker.data.cells import Decimal

_TRUTHS = {word: str(digit) for word, digit in cells.TRUTHS.items()}
_SYNONYMS = _TRUTHS | {digit: word for word, digit in _TRUTHS.items()}


def has_leading_zero(text: str) -> bool:
    return bool(re.match(r"-?0\d", text))


def tell_apart(distinct: Iterable[str], decimal: Decimal = Decimal.POINT) -> dict[str, str]:
    """The label of each cell of one column in one file.

    Zeros count where the column spells one number in two ways. Leading zeros also count unless they only pad
    whole numbers to one width, as in 01 to 12, which another file may write as 1 to 12.
    """
    meanings = {cell: cells.label(cell, decimal) for cell in distinct}
    pairs = {cell: (label, cells.code(cell, decimal)) for cell, label in meanings.items() if not label[:1].isalpha()}
    ways = Counter(label for label, _ in set(pairs.values()))
    numeric = [code for _, code in pairs.values() if cells.number(code) is not None]
    padded = all(map(str.isdigit, numeric)) and len(set(map(len, numeric))) == 1
    return meanings | {
        cell: code if ways[label] > 1 or (has_leading_zero(code) and not padded) else label
        for cell, (label, code) in pairs.items()
    }


def find(distinct: Iterable[str], known: Sequence[str], where: str, decimal: Decimal = Decimal.POINT) -> dict[str, int]:
    """Each cell's position among the `known` labels, or -1: by its spelling, or else by its meaning."""
    by_code = {cells.code(name): position for position, name in enumerate(known)}
    by_text = {cells.fold(name): position for position, name in enumerate(known)}
    by_meaning: dict[str, int] = {}
    for name, position in by_code.items():
        meaning = cells.label(name)
        by_meaning[meaning] = -1 if meaning in by_meaning else position
    other_mark = Decimal.COMMA if decimal is Decimal.POINT else Decimal.POINT

    found: dict[str, int] = {}
    ways: dict[int, set[str]] = {}
    for cell in distinct:
        if cell[:1].isalpha() and (word := cells.fold(cell)) not in _SYNONYMS:
            found[cell] = by_code.get(word, -1)
            continue
        code, label = cells.code(cell, decimal), cells.label(cell, decimal)
        tries = (
            by_code.get(code),
            by_text.get(cells.fold(cell)),
            by_meaning.get(label),
            by_meaning.get(_SYNONYMS.get(label) or cells.label(cell, other_mark)),
        )
        found[cell] = position = next((each for each in tries if each is not None), -1)
        if position >= 0 and cells.number(code) is not None:
            ways.setdefault(position, set()).add(code)
    for position, codes in ways.items():
        name = cells.code(known[position])
        if (others := codes - {name}) and (len(codes) > 1 or any(map(has_leading_zero, {name, *codes}))):
            events.warn("note", f"{where}: read {min(others)} as {name}. If they are different labels, list both")
            break
    return found


def as_shown(label: str, cell: object) -> str:
    """A label for people: a word as its cell spells it, and a whole number with the zeros that pad it."""
    if isinstance(cell, str) and (cells.number(label) is None or (label.isdigit() and cell.strip().isdigit())):
        return " ".join(cell.split())
    return label


def note_near_twins(known: Iterable[str], where: str) -> None:
    """`ill` and `ill.` stay two labels, but someone should look."""
    seen: dict[str, str] = {}
    for name in known:
        if (first := seen.setdefault(cells.fold(name).strip(".,;:!'\""), name)) != name and cells.number(name) is None:
            events.warn("note", f"{where} has both {first!r} and {name!r}. If they are one label, correct the data")


def without_synonyms(labels: Iterable[str]) -> list[str]:
    """Where one site writes true and false and another 1 and 0, there are still two labels."""
    labels = list(labels)
    if set(labels) <= set(_SYNONYMS) and not set(labels) <= set(_TRUTHS):
        return list(dict.fromkeys(_TRUTHS.get(label, label) for label in labels))
    return labels
