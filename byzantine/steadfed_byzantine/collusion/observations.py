"""The notes that attackers have heard, and as much of their past as any attack needs. No I/O."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from steadfed_worker.transport.tap import Note

_ROUNDS_REMEMBERED = 256  # as a few numbers each
_ROUNDS_WHOLE = 2


class Observations:
    """The first `warmup` rounds that it hears of keep their vectors for good."""

    def __init__(self, warmup: int) -> None:
        self._warmup = warmup
        self._rounds: dict[int, dict[str, Note]] = {}
        self._first: dict[int, dict[str, Note]] = {}
        self._whole: set[int] = set()

    def post(self, note: Note) -> None:
        self._rounds[note.round] = notes = self._rounds.get(note.round, {}) | {note.client: note}
        if note.round in self._first or len(self._first) < self._warmup:
            self._first[note.round] = notes
        if note.round in self._whole:
            return
        # Colluders may not use honest notes, so their own last sighting stays too, however old it is.
        self._whole.add(note.round)
        recent = sorted(self._whole)
        theirs = [number for number in recent if any(each.attacker for each in self._rounds[number].values())]
        for number in self._whole - {*recent[-_ROUNDS_WHOLE:], *theirs[-_ROUNDS_WHOLE:], note.round}:
            self._rounds[number] = {name: _light(each) for name, each in self._rounds[number].items()}
            self._whole.remove(number)
        if len(self._rounds) > _ROUNDS_REMEMBERED + len(self._whole):
            del self._rounds[min(self._rounds.keys() - self._whole)]

    def copy(self) -> "Observations":
        other = copy.copy(self)
        other._rounds, other._first, other._whole = dict(self._rounds), dict(self._first), set(self._whole)
        return other

    def count(self, round_number: int) -> int:
        return len(self._rounds.get(round_number, ()))

    def has_vector(self, round_number: int, client: str) -> bool:
        note = self._rounds.get(round_number, {}).get(client)
        return note is not None and note.size > 0

    def overheard(self, round_number: int) -> Note | None:
        """An honest client's note with its vector, if that round has one yet."""
        notes = self._rounds.get(round_number, {}).values()
        return next((note for note in notes if note.size and not note.attacker), None)

    def of_round(self, round_number: int) -> list[Note]:
        return _ordered(self._rounds.get(round_number, {}))

    def until(self, round_number: int) -> Iterator[list[Note]]:
        """That round and the earlier ones, latest first."""
        return (self.of_round(number) for number in sorted(self._rounds, reverse=True) if number <= round_number)

    def first_rounds(self, count: int, until: int) -> list[list[Note]]:
        return [_ordered(self._first[number]) for number in sorted(self._first)[:count] if number <= until]


def _ordered(notes: dict[str, Note]) -> list[Note]:
    return [notes[name] for name in sorted(notes)]


def _light(note: Note) -> Note:
    return Note(note.round, note.client, note.attacker, b"", note.context and replace(note.context, model=b""))
