"""A site's part in one revision of one study: its stance, and its training while the hub calls for it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from steadfed_core.errors import CoordinatorStoppedError, InputError, ProtocolError, RunError
from steadfed_runtime import events
from steadfed_runtime.terminal import literal
from steadfed_worker.consent.desk import Desk
from steadfed_worker.consent.guard import ConsentError

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 5.0, 600.0
# Errors quote cells and the names of columns, so the hub hears only this.
_UNEXPLAINED = "the site cannot train; its log says why"


class Participation:
    def __init__(self, study: str, revision: int, desk: Desk, train: Callable[[str], Awaitable[None]]) -> None:
        self.revision, self._study, self._desk, self._train = revision, study, desk, train
        self._task: asyncio.Task[None] | None = None
        self._unreadable: str | None = None  # why the offer is refused unread
        self._failure: str | None = None  # as the hub may hear it
        self._resume_at, self._retry_seconds = 0.0, _FIRST_RETRY_SECONDS
        self._announced: str | None = None

    def receive(self, offer: bytes, hub: str) -> None:
        try:
            self._desk.receive(self._study, offer, hub)
        except ProtocolError as error:
            self._unreadable = str(error)

    def stance(self) -> tuple[str, str]:
        """With a reason that tells nothing of the rows."""
        stance, reason = self._judged()
        if stance != self._announced:
            self._announced, study, state = stance, literal(self._study[:80]), self._desk.state
            advice = f". Read it with `steadfed site show {state} {study}`, then approve or refuse it"
            said = f"{study} is {stance}: {reason}{advice if stance == 'pending' else ''}"
            events.emit("decision", said, study=study, stance=stance)
        if stance == "approved" and self._failure is not None and time.monotonic() < self._resume_at:
            return "failed", self._failure
        return stance, "" if stance in ("pending", "approved") else reason

    def _judged(self) -> tuple[str, str]:
        if self._unreadable is not None:
            return "refused", self._unreadable
        try:
            standing = self._desk.standing(self._study)
        except InputError as error:
            if self._announced != "failed":
                events.warn("trouble", str(error))
            return "failed", _UNEXPLAINED
        return standing.state, standing.reason

    def start(self) -> None:
        if (self._task is None or self._task.done()) and time.monotonic() >= self._resume_at:
            self._task = asyncio.create_task(self._take_part())

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._task = None

    async def _take_part(self) -> None:
        """Whatever goes wrong ends this study alone, and it is tried again later."""
        self._failure = None
        with events.about(study=self._study):
            try:
                await self._train(self._study)
            except CoordinatorStoppedError as error:
                events.warn("stopped", literal(str(error)))
            except Exception as error:
                if self._judged()[0] != "approved":
                    return
                self._failure = str(error) if isinstance(error, ConsentError) else _UNEXPLAINED
                cause = str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
                events.emit("failed", f"{cause} (Next try in {self._retry_seconds:.0f} s.)", level=logging.ERROR)
        self._resume_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)
