"""Runs several pieces of ordinary code in step, so that the questions which they ask can be answered together.

Each piece is a greenlet: it has a stack of its own, but no thread, and runs only while the others wait.
"""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from greenlet import getcurrent, greenlet

Question = TypeVar("Question")
Answer = TypeVar("Answer")
Result = TypeVar("Result")


class _Piece(greenlet):
    pass


def ask(question: Question, alone: Callable[[Question], Answer]) -> Answer:
    """Within `in_step` it waits for the others to ask theirs. Anywhere else, `alone` answers it."""
    if isinstance(asker := getcurrent(), _Piece) and asker.parent is not None:
        return cast(Answer, asker.parent.switch(question))
    return alone(question)


def in_step(works: Sequence[Callable[[], Result]], answer: Callable[[list[Any]], Sequence[Any]]) -> list[Result]:
    """What each returns. `answer` gets one question from each that has not finished."""
    pieces = [_Piece(work) for work in works]
    for piece in pieces:
        piece.gr_context = contextvars.copy_context()
    latest = [piece.switch() for piece in pieces]  # its question, or its result
    while asking := [place for place, piece in enumerate(pieces) if not piece.dead]:
        for place, given in zip(asking, answer([latest[place] for place in asking]), strict=True):
            latest[place] = pieces[place].switch(given)
    return latest
