"""The loop of `steadfed join`: it follows the hub's agenda, and tells the hub what the site has decided."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import grpc
from google.protobuf.message import DecodeError

from steadfed_core.errors import InputError, ProtocolError, RunError
from steadfed_runtime import events
from steadfed_runtime.terminal import literal
from steadfed_runtime.wire import hub_pb2
from steadfed_worker.agent.line import Line, Outage, details_of, mismatch, raise_if_final, unless_outdated
from steadfed_worker.agent.membership import Membership
from steadfed_worker.agent.participation import Participation
from steadfed_worker.consent.desk import Desk
from steadfed_worker.consent.ledger import Ledger
from steadfed_worker.consent.policy import Policy

_LOOK_SECONDS = 0.25
MAX_OPEN_STUDIES = 100
_MAX_QUESTION_BYTES = 2**16


def _in_brief(policy: Policy) -> str:
    """What can leave without anyone being asked."""
    studies = "each study needs your approval" if policy.approve == "manual" else "the policy approves studies"
    if not policy.describe:
        return f"{studies}, and the table is never described"
    return (
        f"{studies}. The hub may ask for a description of the columns, which holds back what fewer than "
        f"{policy.min_rows} rows share; a --policy can limit or forbid that (docs/consent.md)"
    )


class Agent:
    """`train` takes part in a study until its end. `describe` answers a question under the policy, and blocks."""

    def __init__(
        self,
        membership: Membership,
        desk: Desk,
        keepalive: float,
        train: Callable[[str], Awaitable[None]],
        describe: Callable[[bytes], bytes],
    ) -> None:
        self._membership, self._desk, self._keepalive = membership, desk, keepalive
        self._train, self._describe = train, describe
        self._outage = Outage(membership.hub, membership.site)
        self._ledger = Ledger(desk.state, str(membership.hub))
        self._studies: dict[str, Participation] = {}
        self._closed: set[str] = set()
        self._agenda: hub_pb2.Agenda | None = None
        self._news = asyncio.Event()

    async def run(self) -> None:
        """Until it is cancelled, or the hub shuts the site out. Studies keep their loaded rows through an outage."""
        events.emit("policy", _in_brief(self._desk.policy))
        try:
            while True:
                await self._outage.pause(await self._attempt())
        finally:
            for participation in self._studies.values():
                await participation.stop()

    async def _attempt(self) -> str:
        """One connection. Returns why it ended."""
        hub, bundle, self._agenda = self._membership.hub, self._membership.bundle(), None
        async with Line(hub, bundle, self._keepalive) as line:
            tasks = [asyncio.create_task(work(line)) for work in (self._listen, self._follow, self._answer)]
            try:
                for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
            except grpc.aio.AioRpcError as error:
                raise_if_final(error, hub, self._membership.site)
                looks = self._agenda is None and self._outage.reminder_is_due
                return (await asyncio.to_thread(mismatch, hub, bundle) if looks else None) or details_of(error)
            except (ProtocolError, DecodeError) as error:
                return f"it broke the protocol: {error}"
            except (InputError, RunError) as error:  # such as a full disk, which may pass
                return str(error)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        return "it closed the connection"

    async def _listen(self, line: Line) -> None:
        site, hub = self._membership.site, self._membership.hub
        async for agenda in line.agendas():
            if self._membership.keep(agenda.certificate):
                events.emit("renewed", f"the certificate of {site} was renewed", client=site)
            if self._agenda is None:
                events.emit("connected", f"{site} is connected to the hub at {hub}", client=site)
            self._agenda = agenda
            self._news.set()

    async def _follow(self, line: Line) -> None:
        """Decisions are made by another process, so they are looked for as well as the hub's news."""
        while True:
            self._news.clear()
            if (agenda := self._agenda) is not None:
                items = [item for item in agenda.studies if not item.over][:MAX_OPEN_STUDIES]
                await self._close_all_but({item.study for item in items})
                for item in items:
                    with unless_outdated():
                        await self._attend_to(item, line)
                self._outage.end()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), _LOOK_SECONDS)

    async def _close_all_but(self, current: set[str]) -> None:
        for study in self._studies.keys() - current:
            await self._studies[study].stop()
            del self._studies[study]
            events.emit("over", f"{literal(study[:80])} is over", study=study)
        self._closed -= current
        for study in set(self._desk.studies()) - current - self._closed:
            self._closed.add(study)
            self._desk.close(study)

    async def _attend_to(self, item: hub_pb2.Item, line: Line) -> None:
        if not item.revision:
            return
        participation = self._studies.get(item.study)
        if participation is None or participation.revision != item.revision:
            if participation is not None:
                await participation.stop()
            participation = Participation(item.study, item.revision, self._desk, self._train)
            participation.receive(await line.fetch(item), str(self._membership.hub))
            self._studies[item.study] = participation
        stance, reason = participation.stance()
        if stance == "approved" and item.called:
            participation.start()
        else:
            await participation.stop()
        if stance != item.stance:
            with contextlib.suppress(InputError, RunError):  # the hub should hear of a full disk too
                self._ledger.record("stance", study=item.study[:80], stance=stance, reason=reason)
            await line.tell(item, stance, reason)
            item.stance = stance

    async def _answer(self, line: Line) -> None:
        """Apart from the studies, since reading a large table takes a while."""
        answered: set[str] = set()
        while True:
            questions = list(self._agenda.questions) if self._agenda is not None else []
            answered &= {question.id for question in questions}
            question = next((each for each in questions if each.id not in answered), None)
            if question is not None:
                if len(question.content) > _MAX_QUESTION_BYTES:
                    raise ProtocolError("a question is too long")
                answered.add(question.id)
                with unless_outdated():
                    await line.answer(question, await asyncio.to_thread(self._describe, question.content))
            await asyncio.sleep(_LOOK_SECONDS)
