"""Child processes that never outlive their launcher, and whose logs and errors become its own."""

import contextlib
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any, Self

from steadfed_core import events
from steadfed_core.errors import DivergedError, InputError, RunError

_ERRORS = {error.__name__: error for error in (InputError, DivergedError, RunError)}
_SERVER_VERDICT_SECONDS = 10.0


class Transcript:
    """What one role has printed."""

    def __init__(self, label: str) -> None:
        self.label = label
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

    @property
    def follows_server(self) -> bool:
        """Whether it stopped only because the coordinator said so."""
        return self._error is not None and self._error["message"].startswith("the coordinator stopped")

    def failure(self, status: int) -> Exception:
        if self._error is not None:
            return _ERRORS.get(self._error["type"], RunError)(self._error["message"])
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"crashed with status {status}"
        lines = [f"the {self.label} process {how}, so the run was stopped. Continue it with --resume.", *self._tail]
        return RunError("\n".join(lines))


class Supervisor:
    def __init__(self, scratch: Path, threads: int) -> None:
        self._scratch = scratch
        self._environment = {"GRPC_VERBOSITY": "NONE", "MALLOC_ARENA_MAX": "4", **os.environ}
        for library in ("OMP", "MKL", "OPENBLAS"):
            self._environment[f"{library}_NUM_THREADS"] = str(threads)
        self._children: list[tuple[subprocess.Popen[bytes], Transcript]] = []
        self._lines: queue.SimpleQueue[tuple[int, bytes | None]] = queue.SimpleQueue()

    def start(self, role: str, job: str) -> None:
        """The server goes first."""
        index = len(self._children)
        job_file = self._scratch / f"{role}-{index}.json"
        job_file.write_text(job, encoding="utf-8")
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "steadfed._launch.child", role, str(job_file)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._environment,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the launcher to handle
        )
        self._children.append((process, Transcript(role)))
        threading.Thread(target=self._relay, args=(index, process), daemon=True).start()

    def _relay(self, index: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                self._lines.put((index, line))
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
            process, transcript = self._children[index]
            if line is not None:
                transcript.read(line)
            elif status := process.wait():
                if not transcript.follows_server:
                    raise transcript.failure(status)
                secondary = transcript.failure(status)
            elif index == 0:
                return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Every file is written atomically, so there is nothing to gain from asking first."""
        for process, _transcript in self._children:
            process.kill()
        for process, _transcript in self._children:
            process.wait()
            with contextlib.suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()
