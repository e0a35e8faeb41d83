"""The record of what a site's rows have given out, over all studies. Nothing here imports torch.

It is an SQLite file, so that several processes can charge it at once, and a kill leaves a charge whole or absent.
Nothing is ever taken back out of it.
"""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, RunError
from steadfed_core.randomness import derive
from steadfed_runtime import storage
from steadfed_worker.privacy.chance import Chance
from steadfed_worker.privacy.terms import Release, Terms

ACCOUNT = "privacy.sqlite"
_FORMAT = 1
_WAIT_SECONDS = 120
_TABLES = (
    "CREATE TABLE studies (study TEXT PRIMARY KEY, secret BLOB, rows TEXT, terms TEXT, epsilon REAL, delta REAL)",
    "CREATE TABLE answers (study TEXT, kind TEXT, question BLOB, answer BLOB, PRIMARY KEY (study, kind, question))",
)

Answer = NDArray[np.float64]


class BudgetSpentError(Exception):
    """The study has had all the answers of one kind that its terms allow."""


@dataclass(frozen=True)
class Entry:
    """A study in the account. `rows` is a digest of those that it reads; `secret` keys its split and its noise."""

    study: str
    secret: bytes
    rows: str
    terms: Terms


@dataclass(frozen=True)
class Account:
    path: Path
    durable: bool = True

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with storage.writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():  # closing a file that exists would drop this process's locks on it
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        try:
            with contextlib.closing(sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None)) as book:
                book.execute(f"PRAGMA synchronous = {'EXTRA' if self.durable else 'OFF'}")
                book.execute("BEGIN IMMEDIATE")
                if (found := book.execute("PRAGMA user_version").fetchone()[0]) > _FORMAT:
                    raise InputError(f"{self.path} has format {found}, from a later release. Upgrade steadfed.")
                for statement in () if found else (*_TABLES, f"PRAGMA user_version = {_FORMAT}"):
                    book.execute(statement)
                yield book
                book.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise RunError(
                f"cannot charge the privacy account {self.path}: {error}. Nothing uncharged was sent: "
                "free some space or fix the folder's permissions, then start again."
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path} is damaged, or is no privacy account ({error}). Restore it.") from None

    def find(self, study: str) -> Entry | None:
        with self._transaction() as book:
            return _find(book, study)

    def total(self) -> tuple[float, float]:
        """The ε and the δ of all its studies together."""
        if not self.path.exists():
            return 0.0, 0.0
        with self._transaction() as book:
            return _total(book)

    def open(self, entry: Entry, limit: float | None) -> Entry:
        """Sets the study's whole budget aside, unless the total would pass `limit`. An earlier entry for it stands."""
        with self._transaction() as book:
            if (earlier := _find(book, entry.study)) is not None:
                return earlier
            terms, (used, _) = entry.terms, _total(book)
            if limit is not None and (refusal := over_limit(used, terms.epsilon, limit)):
                raise InputError(f"{refusal} The account is {self.path}.")
            values = (entry.study, entry.secret, entry.rows, terms.model_dump_json(), terms.epsilon, terms.delta)
            book.execute("INSERT INTO studies VALUES (?, ?, ?, ?, ?, ?)", values)
        return entry

    def given(self, entry: Entry) -> dict[Release, int]:
        with self._transaction() as book:
            found = book.execute("SELECT kind, COUNT(*) FROM answers WHERE study = ? GROUP BY kind", (entry.study,))
            return {Release(kind): answers for kind, answers in found}

    def release(self, entry: Entry, kind: Release, question: str, draw: Callable[[Chance], Answer]) -> Answer:
        """`draw`'s answer, once it is charged. Raises BudgetSpentError if it cannot be.

        A question that was asked before gets the same draws, so the same answer, for nothing. If the answer differs
        all the same, as other hardware may round otherwise, it is dropped for one with new draws and a new charge.
        """
        for attempt in count():
            key = derive(entry.secret, kind, question, attempt)
            answer = draw(Chance(key))
            if self._charge(entry, kind, hashlib.sha256(key).digest()[:16], hashlib.sha256(answer.data).digest()[:16]):
                break
        return answer

    def _charge(self, entry: Entry, kind: Release, question: bytes, answer: bytes) -> bool:
        with self._transaction() as book:
            these, which = "FROM answers WHERE study = ? AND kind = ?", (entry.study, kind.value)
            if earlier := book.execute(f"SELECT answer {these} AND question = ?", (*which, question)).fetchone():
                return bool(earlier[0] == answer)
            if book.execute(f"SELECT COUNT(*) {these}", which).fetchone()[0] >= entry.terms.shares[kind].answers:
                raise BudgetSpentError
            book.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", (*which, question, answer))
        return True


def over_limit(used: float, asked: float, limit: float) -> str | None:
    """Why `asked` does not fit. It depends on no row."""
    if used + asked <= limit * (1 + 1e-9):
        return None
    return (
        f"the study asks for ε = {asked:g}, but earlier ones have taken {used:g} of this site's max_epsilon, {limit:g}."
    )


def _find(book: sqlite3.Connection, study: str) -> Entry | None:
    found = book.execute("SELECT secret, rows, terms FROM studies WHERE study = ?", (study,)).fetchone()
    return None if found is None else Entry(study, found[0], found[1], Terms.model_validate_json(found[2]))


def _total(book: sqlite3.Connection) -> tuple[float, float]:
    epsilon, delta = book.execute("SELECT TOTAL(epsilon), TOTAL(delta) FROM studies").fetchone()
    return epsilon, delta
