"""The record of what a site's rows have given out, over all studies. Nothing here imports torch.

It is an SQLite file, so that several processes can charge it at once, and a kill leaves a charge whole or absent.
Nothing is ever taken back out of it.
"""

import contextlib
import hashlib
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError, RunError
from steadfed_core.randomness import derive
from steadfed_core.settings.privacy import Privacy
from steadfed_runtime import storage
from steadfed_worker.consent.guard import ConsentError
from steadfed_worker.consent.policy import WEAKEST_EPSILON
from steadfed_worker.privacy.chance import Chance
from steadfed_worker.privacy.terms import Cost, Release, Terms

ACCOUNT = "privacy.sqlite"
_FORMAT = 1
_WAIT_SECONDS = 120
_DESCRIPTION = "description of "  # begins an entry's name; a study's begins otherwise
_STUDY = "study "
_MOST_DESCRIBED = 0.25  # of a study's budget, or of the site's limit
_TABLES = (
    "CREATE TABLE studies (study TEXT PRIMARY KEY, secret BLOB, rows TEXT, terms TEXT, epsilon REAL, delta REAL)",
    "CREATE TABLE answers (study TEXT, kind TEXT, question BLOB, answer BLOB, PRIMARY KEY (study, kind, question))",
)

Answer = NDArray[np.float64]


class OverLimitError(ConsentError):
    """The site's limit leaves no room for what is asked. The text depends on no row."""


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
        if not self.path.exists():
            return None
        with self._transaction() as book:
            return _find(book, study)

    def total(self) -> Cost:
        """Of all its studies and descriptions together."""
        if not self.path.exists():
            return Cost()
        with self._transaction() as book:
            return _total(book)

    def described(self, budget: Privacy) -> Cost:
        """What descriptions have cost that no study has yet paid for; nothing if that is too much for this budget."""
        if not self.path.exists():
            return Cost()
        with self._transaction() as book:
            owed = _owed(book)
        fits = owed.epsilon <= _MOST_DESCRIBED * budget.epsilon and owed.delta <= _MOST_DESCRIBED * budget.delta
        return owed if fits else Cost()

    def objection(self, study: str, budget: Privacy, limit: float) -> str | None:
        """Why `open` would refuse it. It depends on no row."""
        if self.find(study) is not None:
            return None
        return _over_limit(self.total().epsilon - self.described(budget).epsilon, budget.epsilon, limit)

    def describe(self, content: bytes, cost: Cost, limit: float | None) -> Chance:
        """The noise for a description, once it is charged. The same `content` gets the same again, for nothing."""
        name = _DESCRIPTION + hashlib.sha256(content).hexdigest()
        with self._transaction() as book:
            if (earlier := book.execute("SELECT secret FROM studies WHERE study = ?", (name,)).fetchone()) is not None:
                return Chance(earlier[0])
            # Nobody approves a description, so a hub must not be able to use the budget up with them.
            if _owed(book).epsilon + cost.epsilon > (most := _MOST_DESCRIBED * (limit or WEAKEST_EPSILON)):
                raise OverLimitError(f"descriptions may take at most ε = {most:g} between studies")
            if limit is not None and (refusal := _over_limit(_total(book).epsilon, cost.epsilon, limit)):
                raise OverLimitError(refusal)
            book.execute(
                "INSERT INTO studies VALUES (?, ?, NULL, NULL, ?, ?)", (name, key := secrets.token_bytes(32), *cost)
            )
        return Chance(key)

    def open(self, entry: Entry, limit: float | None) -> Entry:
        """Sets the study's whole budget aside, unless the total would pass `limit`. An earlier entry for it stands."""
        with self._transaction() as book:
            if (earlier := _find(book, entry.study)) is not None:
                return earlier
            terms, used = entry.terms, _total(book).epsilon
            if limit is not None and (refusal := _over_limit(used - terms.described.epsilon, terms.epsilon, limit)):
                raise OverLimitError(f"{refusal}.")
            values = (_STUDY + entry.study, entry.secret, entry.rows, terms.model_dump_json(), *terms.own)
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


def _over_limit(used: float, asked: float, limit: float) -> str | None:
    if used + asked <= limit * (1 + 1e-9):
        return None
    return f"it asks for ε = {asked:g}, but earlier studies have taken {used:g} of this site's max_epsilon, {limit:g}"


def _find(book: sqlite3.Connection, study: str) -> Entry | None:
    found = book.execute("SELECT secret, rows, terms FROM studies WHERE study = ?", (_STUDY + study,)).fetchone()
    return None if found is None else Entry(study, found[0], found[1], Terms.model_validate_json(found[2]))


def _total(book: sqlite3.Connection) -> Cost:
    return Cost(*book.execute("SELECT TOTAL(epsilon), TOTAL(delta) FROM studies").fetchone())


def _owed(book: sqlite3.Connection) -> Cost:
    """The total, less the studies' whole budgets."""
    studies = book.execute("SELECT terms FROM studies WHERE terms IS NOT NULL")
    terms, total = [Terms.model_validate_json(text) for (text,) in studies], _total(book)
    epsilon, delta = total.epsilon - sum(t.epsilon for t in terms), total.delta - sum(t.delta for t in terms)
    return Cost(round(epsilon, 9), max(0.0, delta)) if epsilon > 1e-9 else Cost()
