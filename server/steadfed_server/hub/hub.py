"""A running hub: its sites, its studies and its open questions, kept in step with its folder."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
import torch
from cryptography import x509
from pydantic import ValidationError

from steadfed_core.errors import InputError, RunError
from steadfed_runtime import events, identity
from steadfed_runtime.wire import hub_pb2
from steadfed_server.hub import overview
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.members import Members
from steadfed_server.hub.questions import Question, open_questions
from steadfed_server.hub.study import Facilities, Study
from steadfed_server.hub.submissions import Submission
from steadfed_server.transport.gate import RefusedError

_LOOK_SECONDS = 0.2


@dataclass(eq=False)
class Attendance:
    """One site's open Attend stream."""

    certificate: x509.Certificate
    news: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: RefusedError | None = None

    def end(self, refusal: RefusedError) -> None:
        self.refusal = refusal
        self.news.set()


class Hub:
    def __init__(
        self, folder: HubFolder, members: Members, port: int, device: torch.device, write_report: Callable[[Path], None]
    ) -> None:
        self.folder, self.members = folder, members
        self.studies: dict[str, Study] = {}
        self.questions: dict[str, Question] = {}
        self.pages = overview.pages(folder)
        self._facilities = Facilities(folder, members, port, device, write_report, self.pages, self.changed)
        self._attending: dict[str, Attendance] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stamps: dict[str, tuple[int, int]] = {}
        self._published: dict[str, Any] | None = None
        self._troubles: dict[str, str] = {}

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await self.look()

    async def close(self) -> None:
        await self._stop(*self._tasks)

    async def look(self) -> None:
        with self._enduring("certificates"):
            self._check_members()
        for path in sorted(self.folder.submitted.glob("*.json")):
            with self._enduring(path.name):
                await self._take_up(path)
        with self._enduring("questions"):
            if (questions := open_questions(self.folder)) != self.questions:
                self.questions = questions
                self.changed()
        with self._enduring("renewal"):
            before = dict(self.members.newest)
            self.members.renew(self._attending)
            if self.members.newest != before:
                self.changed()
        with self._enduring("status"):
            if (snapshot := self.snapshot()) != self._published:
                self.folder.publish(snapshot)
                self._published = snapshot

    @contextlib.contextmanager
    def _enduring(self, chore: str) -> Iterator[None]:
        """A damaged file or a full disk is reported once, and stops nothing else."""
        try:
            yield
        except (InputError, RunError, OSError, ValidationError) as error:
            if self._troubles.get(chore) != str(error):
                self._troubles[chore] = str(error)
                events.warn("trouble", f"{chore}: {error}")
        else:
            self._troubles.pop(chore, None)

    def _check_members(self) -> None:
        self.members.refresh()
        for attendance in self._attending.values():
            try:
                self.members.check(attendance.certificate)
            except RefusedError as refusal:
                attendance.end(refusal)
        for study in self.studies.values():
            study.seat()

    async def _take_up(self, path: Path) -> None:
        name, status = path.stem, path.stat()
        if self._stamps.get(name) != (stamp := (status.st_ino, status.st_mtime_ns)):
            study = Study(name, Submission.read(path), self._facilities)
            await self._stop(name)
            self.studies[name], self._tasks[name], self._stamps[name] = study, asyncio.create_task(study.run()), stamp
            self.changed()

    async def _stop(self, *names: str) -> None:
        tasks = [self._tasks[name] for name in names if name in self._tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def changed(self) -> None:
        for attendance in self._attending.values():
            attendance.news.set()

    @contextlib.contextmanager
    def attended_by(self, site: str, certificate: x509.Certificate) -> Iterator[Attendance]:
        if old := self._attending.get(site):
            old.end(RefusedError(grpc.StatusCode.ABORTED, f"another process has joined as {site}"))
        attendance = self._attending[site] = Attendance(certificate)
        events.emit("connected", f"{site} is connected", client=site)
        try:
            yield attendance
        finally:
            if self._attending.get(site) is attendance:
                del self._attending[site]
                events.emit("disconnected", f"{site} is no longer connected", client=site)

    def agenda(self, site: str) -> hub_pb2.Agenda:
        return hub_pb2.Agenda(
            certificate=identity.pem(self.members.newest[site]),
            studies=[item for study in self.studies.values() if (item := study.item(site)) is not None],
            questions=[
                hub_pb2.Question(id=key, content=question.content)
                for key, question in self.questions.items()
                if question.awaits(site)
            ],
        )

    def snapshot(self) -> dict[str, Any]:
        """What only a running hub knows. `overview` adds the rest."""
        return {
            "connected": sorted(self._attending),
            "studies": {name: study.snapshot() for name, study in self.studies.items()},
        }
