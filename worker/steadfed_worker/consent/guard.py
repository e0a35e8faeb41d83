"""Stands between a site and its coordinator. It lets through only what was approved, and records what leaves."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from typing import Any

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.offer import Offer
from steadfed_runtime import events
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from steadfed_runtime.wire.kinds import ROUND_KINDS
from steadfed_worker.consent.desk import Desk, Standing
from steadfed_worker.consent.ledger import Ledger, entries, is_empty, sort_of
from steadfed_worker.site import Consent, Site

_POLL_SECONDS = 0.25


class ConsentError(InputError):
    """The site has not agreed to what is asked, or no longer does. The text tells nothing of its rows."""


def most_replies(rounds: int) -> int:
    """Different updates in a study, and as many different scores. The spares are for rounds redone after a crash."""
    return rounds + 10 + rounds // 10


class Guard:
    """For a site that has no policy: it answers whatever is asked, and keeps the record."""

    def __init__(self, site: Site, server: str) -> None:
        self._ledger = Ledger.of(site, server)

    async def watch(self, taking_part: Coroutine[Any, Any, None]) -> None:
        await taking_part

    async def accept(self, plan: Plan, rounds: int | None, ended: Callable[[], bool]) -> bool:
        """Before any row is read. False if the stream has `ended` while the study waited for a decision."""
        return True

    def join(self, plan: Plan) -> None:
        self._ledger.joining(plan)

    def admit(self, task: pb.Task) -> None:
        """Before any work on it."""

    def release(self, reply: Reply) -> Reply:
        self._ledger.reply(reply)
        return reply


class ConsentGuard(Guard):
    def __init__(self, site: Site, server: str, consent: Consent) -> None:
        super().__init__(site, server)
        self._server, self._consent = server, consent
        self._desk, self._study = Desk(consent.desk), consent.study
        self._plan: Plan | None = None
        self._matched: Offer | None = None  # the offer that `_plan` was last found in
        # A repeated reply tells nothing new, so it is different ones that count, over all restarts.
        self._sent: dict[str, set[str]] = {}
        for entry in entries(site.state):
            if "sha256" in entry:
                self._sent.setdefault(entry["what"], set()).add(entry["sha256"])

    async def watch(self, taking_part: Coroutine[Any, Any, None]) -> None:
        """A withdrawal also ends a site that is idle, computing or waiting for its coordinator."""
        task = asyncio.create_task(taking_part)
        try:
            while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                if self._plan and (standing := self._desk.standing(self._study)).state in ("refused", "withdrawn"):
                    raise self._declined(standing)
            task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def accept(self, plan: Plan, rounds: int | None, ended: Callable[[], bool]) -> bool:
        desk, study, self._plan, self._matched = self._desk, self._study, plan, None
        if self._consent.offered_on_joining:
            if desk.receive(study, Offer(plan=plan, rounds=rounds), self._server).state == "pending":
                advice = f"Read it with `steadfed site show {desk.state} {study}`, then approve or refuse it"
                events.emit("pending", f"the coordinator's study needs a decision. {advice}", study=study)
            while desk.standing(study).state == "pending":
                if ended():
                    return False
                await asyncio.sleep(_POLL_SECONDS)
        self._approved()
        return True

    def join(self, plan: Plan) -> None:
        self._ledger.joining(plan, study=self._study, approved=self._approved().digest)

    def admit(self, task: pb.Task) -> None:
        offer = self._approved()
        if task.kind == pb.SUMMARY:
            agreed = offer.plan.data.awaits_scaling
        else:
            agreed = task.kind in (pb.EVALUATE, pb.FINAL) or ROUND_KINDS.get(task.kind) in offer.plan.method.kinds
        if not agreed:
            raise self._overstepped(f"a task of kind {task.kind}, which the study does not have")
        if offer.rounds is not None and task.round > offer.rounds:
            raise self._overstepped(f"round {task.round}, but {offer.rounds} rounds were approved")

    def release(self, reply: Reply) -> Reply:
        rounds = self._approved().rounds
        if not is_empty(reply):
            digest = hashlib.sha256(reply.head.score.SerializeToString(deterministic=True))
            digest.update(reply.payload)
            sent = self._sent.setdefault(sort_of(reply.head.kind), set())
            if rounds is not None and digest.hexdigest() not in sent and len(sent) >= most_replies(rounds):
                raise self._overstepped(f"more than the {len(sent)} different replies that {rounds} rounds allow")
            self._ledger.reply(reply, sha256=digest.hexdigest())
            sent.add(digest.hexdigest())
        return reply

    def _approved(self) -> Offer:
        """The offer, provided that it stands approved now, and that the coordinator's plan is its plan."""
        standing = self._desk.standing(self._study)
        if standing.state != "approved":
            raise self._declined(standing)
        if standing.offer is not self._matched:
            if self._plan is None or not standing.offer.has_plan(self._plan):
                raise self._overstepped("another plan than the one that was approved")
            self._matched = standing.offer
        return standing.offer

    def _declined(self, standing: Standing) -> ConsentError:
        return ConsentError(f"the study {self._study} is {standing.state} at this site: {standing.reason}.")

    def _overstepped(self, what: str) -> ConsentError:
        return ConsentError(f"the coordinator of {self._study} asked for {what}. It was not sent.")


def guard_for(site: Site, server: str) -> Guard:
    return Guard(site, server) if site.consent is None else ConsentGuard(site, server, site.consent)
