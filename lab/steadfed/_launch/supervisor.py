"""Launched roles never outlive their launcher, and their logs and errors become its own."""

import json
import logging
import queue
import signal
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any, Protocol, Self

from steadfed_core.errors import CoordinatorStoppedError, DivergedError, InputError, NothingTrainedError, RunError
from steadfed_runtime import events

_ERRORS = {error.__name__: error for error in (InputError, DivergedError, NothingTrainedError, CoordinatorStoppedError)}
_SERVER_VERDICT_SECONDS = 10.0


class Child(Protocol):
    """A process or a container. It exits by itself once its standard input closes."""

    def lines(self) -> Iterable[bytes]: ...

    def status(self) -> int:
        """Once its lines have ended. Negative for a signal."""

    def end(self) -> None:
        """Every file is written atomically, so there is nothing to gain from asking first."""


def child_environment(threads: int) -> dict[str, str]:
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


class _Transcript:
    def __init__(self, label: str) -> None:
        self._label = label
        self._error: dict[str, Any] | None = None
        self._tail: deque[str] = deque(maxlen=15)

    def read(self, line: bytes) -> None:
        """Passes an event on to this process's log."""
        try:
            entry = json.loads(line)
            event, message, level = entry.pop("event"), entry.pop("message"), entry.pop("level")
        except (ValueError, KeyError, AttributeError, TypeError):
            self._tail.append(line.decode(errors="replace").rstrip())
            return
        if event == "error":
            self._error = entry | {"message": message}
        else:
            events.emit(event, message, level=logging.getLevelNamesMapping()[level.upper()], **entry)

    def failure(self, status: int) -> Exception:
        if self._error is not None:
            return _ERRORS.get(self._error["type"], RunError)(self._error["message"])
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"crashed with status {status}"
        lines = [f"the {self._label} process {how}, so the run was stopped. Continue it with --resume.", *self._tail]
        return RunError("\n".join(lines))


class Supervisor:
    def __init__(self) -> None:
        self._children: list[tuple[Child, _Transcript]] = []
        self._lines: queue.SimpleQueue[tuple[int, bytes | None]] = queue.SimpleQueue()

    def watch(self, role: str, child: Child) -> None:
        """The server goes first."""
        self._children.append((child, _Transcript(role)))
        threading.Thread(target=self._relay, args=(len(self._children) - 1, child), daemon=True).start()

    def _relay(self, index: int, child: Child) -> None:
        try:
            for line in child.lines():
                self._lines.put((index, line))
        finally:
            self._lines.put((index, None))

    def wait(self) -> None:
        """Until the server is done, or any child fails."""
        secondary: Exception | None = None
        while True:
            try:
                index, line = self._lines.get(timeout=_SERVER_VERDICT_SECONDS if secondary else None)
            except queue.Empty:
                assert secondary is not None
                raise secondary from None
            child, transcript = self._children[index]
            if line is not None:
                transcript.read(line)
            elif status := child.status():
                failure = transcript.failure(status)
                if not isinstance(failure, CoordinatorStoppedError):
                    raise failure
                secondary = failure  # the server's own error says more
            elif index == 0:
                return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child, _transcript in self._children:
            child.end()
