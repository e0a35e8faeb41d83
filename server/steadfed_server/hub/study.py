"""One study at a hub, from its offer to its end. Its rounds are an ordinary coordinator's."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from steadfed_core.errors import InputError, RunError, listing
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.offer import Offer
from steadfed_core.settings.variant import blaming
from steadfed_runtime import events
from steadfed_runtime.process import ComputeThread
from steadfed_runtime.web import Page
from steadfed_runtime.wire import hub_pb2
from steadfed_server.hub.decisions import Decisions, Stance
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.members import Members
from steadfed_server.hub.submissions import Submission
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.rounds.roster import with_members
from steadfed_server.store.run_folder import rounds_done
from steadfed_server.transport.service import Service

_LOOK_SECONDS = 0.1
_FEWEST_SITES = 2  # a site that approved a study among several is never left as its only source


@dataclass(frozen=True)
class Facilities:
    """What a hub's studies share."""

    folder: HubFolder
    members: Members
    port: int
    device: torch.device
    write_report: Callable[[Path], None]  # into a finished run's folder
    pages: dict[str, Page]  # of the hub's status port, by path
    changed: Callable[[], None]  # to call when an agenda may have changed


class Study:
    """One revision of it."""

    def __init__(self, name: str, submission: Submission, facilities: Facilities) -> None:
        self.name, self.submission, self._hub = name, submission, facilities
        self._file = facilities.folder.decisions / f"{name}.json"
        self._decisions = Decisions.read(self._file, submission.revision)
        self._settings = Federation.model_validate(submission.settings)
        self.invited = dict.fromkeys(self._settings.names)
        self.offer: bytes | None = None
        self.service: Service | None = None
        self._approved: list[str] = []
        self._lack: str | None = "no site approves"
        self._round = self._decisions.finished_at_round or rounds_done(facilities.folder.studies / name)
        self._error: str | None = None

    async def run(self) -> None:
        """Whatever goes wrong ends this study alone. It is tried again when it is submitted or the hub starts."""
        try:
            if not self._is_over:
                with events.about(study=self.name):
                    await self._conduct()
        except Exception as error:
            known = isinstance(error, InputError | RunError)
            self._error = str(error) if known else f"{type(error).__name__}: {error}"
            events.emit("failed", f"{self.name} has failed: {self._error}", level=logging.ERROR, study=self.name)
        finally:
            self.service = self.offer = None
            gc.unfreeze()  # what its rounds froze is garbage now
            self._hub.changed()

    async def _conduct(self) -> None:
        hub = self._hub
        federation = self._settings = self.submission.federation()
        folder = self.submission.run_folder(hub.folder.studies / self.name, federation)
        with folder, blaming(federation.plugins), ComputeThread(federation.threads) as compute:
            coordinator = await compute.run(lambda: Coordinator(federation, folder, hub.device, durable=True))
            if coordinator.finished:  # nobody need be asked again, and who took part stays on record
                self._decisions = Decisions.read(self._file, self.submission.revision, carry_over=True)
            else:
                self.offer = Offer.of(federation, coordinator.plan).model_dump_json(by_alias=True).encode()
            with contextlib.closing(Service(coordinator, hub.members, hub.port)) as service, self._shown(service):
                self.service = service
                self.seat()
                hub.changed()
                try:
                    if not coordinator.finished:
                        await self._await_approvals()
                        await service.run(self.submission.wait)
                finally:
                    self._round = coordinator.progress.round
            await compute.run(service.conclude)
            await compute.run(lambda: hub.write_report(folder.path))
        self._record(finished_at_round=self._round)
        events.emit("done", f"the study is done; its folder is {folder.path}")

    @contextlib.contextmanager
    def _shown(self, service: Service) -> Iterator[None]:
        """A coordinator's status page and metrics, under the study's name."""
        pages = {f"/studies/{self.name}{path}": page for path, page in service.status.pages().items()}
        self._hub.pages.update(pages)
        try:
            yield
        finally:
            for path in pages:
                del self._hub.pages[path]

    async def _await_approvals(self) -> None:
        """Until all have decided; or, once most of those who still might have approved, for `wait` seconds more."""
        if self._decisions.started:
            return
        events.emit("offered", f"offered to {listing(self.invited)}")
        start_at = None
        while True:
            pending = self._among("pending")
            if self._lack is not None or len(self._approved) <= len(pending):
                start_at = None
            elif not pending or time.monotonic() >= (start_at := start_at or time.monotonic() + self.submission.wait):
                break
            await asyncio.sleep(_LOOK_SECONDS)
        self._record(started=True)
        self.seat()

    def _among(self, stance: Stance) -> list[str]:
        return [site for site in self._decisions.among(self.invited, stance) if not self._hub.members.is_revoked(site)]

    def _shortfall(self, approved: list[str]) -> str | None:
        """Why those sites are not enough."""
        count = f"{len(approved)} of {len(self.invited)} sites approve"
        if len(approved) < min(_FEWEST_SITES, len(self.invited)):
            return count
        try:
            with_members(self._settings, approved)
        except SettingError as error:
            return f"{count}, and {str(error).splitlines()[0].rstrip('.')}"
        return None

    def seat(self) -> None:
        """Takes note of who approves and is not revoked. Once the study has started, they are its roster."""
        if self.service is not None:
            if (approved := self._among("approved")) != self._approved:
                self._approved, self._lack = approved, self._shortfall(approved)
                self._hub.changed()
            if self._decisions.started:
                self.service.set_roster(self._roster)

    @property
    def _roster(self) -> list[str]:
        return self._approved if len(self._approved) >= min(_FEWEST_SITES, len(self.invited)) else []

    def hear(self, site: str, stance: Stance, reason: str) -> None:
        before = self._decisions
        if (before.stances.get(site), before.reasons.get(site)) != (stance, reason):
            self._record(stances=before.stances | {site: stance}, reasons=before.reasons | {site: reason})
            said = f"{self.name}: {site}: {stance}{f' ({reason})' if reason else ''}"
            events.emit("decision", said, study=self.name, client=site, stance=stance)
            self.seat()

    def _record(self, **changes: Any) -> None:
        decisions = self._decisions.model_copy(update=changes)
        decisions.write(self._file)
        self._decisions = decisions
        self._hub.changed()

    @property
    def _is_done(self) -> bool:
        return self._decisions.finished_at_round is not None

    @property
    def _is_over(self) -> bool:
        return self._is_done or self._error is not None or self.submission.stopped

    def calls(self, site: str) -> bool:
        return self.service is not None and self._decisions.started and site in self._roster

    def item(self, site: str) -> hub_pb2.Item | None:
        """The site's line of the agenda."""
        if site not in self.invited:
            return None
        stance, revision = self._decisions.stances.get(site, ""), self.submission.revision if self.offer else 0
        called, over = self.calls(site), self._is_over
        return hub_pb2.Item(study=self.name, revision=revision, stance=stance, called=called, over=over)

    def snapshot(self) -> dict[str, Any]:
        state, note = self._state()
        revoked, decisions = self._hub.members.is_revoked, self._decisions
        asked = [] if self.submission.stopped else self.invited
        return {
            "state": state,
            "note": note,
            "revision": self.submission.revision,
            "round": self._round if self.service is None else self.service.coordinator.progress.round,
            "rounds": self._settings.rounds,
            "target": self._settings.data.target,
            "sites": {s: "revoked" if revoked(s) else decisions.stances.get(s, "pending") for s in asked},
            "reasons": {site: reason for site, reason in decisions.reasons.items() if reason},
            "pending": [] if self._is_over else self._among("pending"),
        }

    def _state(self) -> tuple[str, str | None]:
        if self._is_done:
            return "done", None
        if self.submission.stopped:
            return "stopped", None
        if self._error is not None:
            return "failed", self._error
        if self.service is None:
            return "submitted", None
        if not self._decisions.started:
            pending = self._among("pending")
            return "waiting", f"for the approval of {listing(pending)}" if pending else self._lack
        note = self._lack or self.service.paused
        return "running" if note is None else "paused", note
