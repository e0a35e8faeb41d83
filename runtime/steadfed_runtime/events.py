"""The log: each entry is a sentence for people, with named fields for programs."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("steadfed")

_study: ContextVar[str | None] = ContextVar("study", default=None)


def emit(event: str, message: str, *, level: int = logging.INFO, **fields: Any) -> None:
    if (study := _study.get()) is not None:
        message, fields = f"{study}: {message}", {"study": study, **fields}
    log.log(level, "%s", message, extra={"fields": {"event": event, **fields}})


def warn(event: str, message: str, **fields: Any) -> None:
    emit(event, message, level=logging.WARNING, **fields)


@contextlib.contextmanager
def about(*, study: str) -> Iterator[None]:
    """Names the study in every entry of this task and of those that it starts. A hub and its sites run several."""
    token = _study.set(study)
    try:
        yield
    finally:
        _study.reset(token)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(entry | getattr(record, "fields", {}))


def log_to_stdout(*, as_json: bool) -> None:
    """As JSON, every round is logged; as text, only what a person would want to read."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_JsonLines() if as_json else logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.handlers = [handler]
    log.propagate = False
    logging.raiseExceptions = False  # a full disk or a closed pipe must not add tracebacks
    log.setLevel(logging.DEBUG if as_json else logging.INFO)


@contextlib.contextmanager
def listening(handler: logging.Handler, level: int) -> Iterator[None]:
    before = log.level
    log.addHandler(handler)
    log.setLevel(level)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before
