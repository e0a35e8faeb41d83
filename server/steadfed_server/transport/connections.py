"""Who is connected, and running one exchange over their streams. It lives on the event loop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence

import grpc
from cryptography import x509

from steadfed_core.errors import listing
from steadfed_runtime import events
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_server.rounds.exchange import Exchange, Reason, Traffic, Updates
from steadfed_server.store.progress import add_traffic
from steadfed_server.transport.gate import OFF_THE_ROSTER
from steadfed_server.transport.meter import Meter
from steadfed_server.transport.pace import WINDOW, Pace, most_left_behind

_GOODBYE_SECONDS, _GOODBYE_SECONDS_EACH = 3.0, 0.003
_LINGER_SECONDS = 1.0
_MAX_BENCH_ROUNDS = 64
_DOWNLOADS = 8
_TURN_SECONDS = 0.25
_REMINDER_SECONDS = 300.0
_GRACE = 0.5  # for the slow, as a share of the time that the rest took
_MENTIONED_FACTOR, _MENTIONED_SECONDS = 5.0, 1.0


class Link:
    """One client's stream. Its outbox holds one message, so a peer that never reads costs no more."""

    def __init__(self, name: str, meter: Meter, certificate: x509.Certificate | None) -> None:
        self.name = name
        self.certificate = certificate
        self.meter = meter
        self.ready = False
        self.strikes = 0  # unwanted replies since its last task
        self.ended: asyncio.Future[tuple[grpc.StatusCode, str] | None] = asyncio.get_running_loop().create_future()
        self.is_writing = False  # a frame, which must not be cancelled
        self._outbox: asyncio.Queue[Task | pb.Down] = asyncio.Queue(maxsize=1)

    def send(self, message: Task | pb.Down) -> None:
        """Replaces a message that has not started to leave."""
        if self._outbox.full():
            self._outbox.get_nowait()
        self._outbox.put_nowait(message)

    async def next_message(self) -> Task | pb.Down:
        return await self._outbox.get()

    def end(self, status: tuple[grpc.StatusCode, str] | None = None) -> None:
        if not self.ended.done():
            self.ended.set_result(status)


class Connections:
    def __init__(
        self, names: list[str], deadline: float, *, slow_factor: float | None = None, pauses: bool = True
    ) -> None:
        self.names = names
        self.paused: str | None = None  # the reason
        self._pauses, self._roster_changed = pauses, False
        # A round does not wait for the slow once it has enough replies, and sends none of them a second task to answer.
        self.slow: set[str] = set()
        self._slow_factor, self._pace = slow_factor, Pace()
        self._mentioned: set[str] = set()  # as slow, in a run that waits for them all the same
        self._offered: set[str] = set()  # the open exchange's task
        self.links: dict[str, Link] = {}
        self._present: set[str] = set()  # on the roster and ready; kept, so that a join costs the same on any roster
        self._members = set(names)
        self.exchange: Exchange | None = None
        self.exact = True
        # Those who missed a deadline and have shown no life since. Nobody waits for them again.
        self.silent: set[str] = set()
        # Those who keep coming back only to miss again sit out 1, 3, 7, ... rounds.
        self._misses: Counter[str] = Counter()
        self._benched_until: dict[str, int] = {}
        self._benched: set[str] = set()
        self._deadline = deadline
        self._downloads = asyncio.Semaphore(_DOWNLOADS)
        self._metered: set[Link] = set()
        self._traffic: Traffic = {}
        self._between: dict[str, Reason] = {}
        self._changed = asyncio.Event()
        self._goodbye: pb.Down | None = None

    def set_roster(self, names: list[str]) -> None:
        """Nobody waits for those who have left, nor for newcomers until they join."""
        gone = set(self.names) - set(names)
        self.silent |= set(self.names) ^ set(names)
        self.names, self._members, self._roster_changed = names, set(names), True
        self._present = {name for name in names if name in self.links and self.links[name].ready}
        for link in filter(None, map(self.links.get, gone)):
            link.end((grpc.StatusCode.PERMISSION_DENIED, OFF_THE_ROSTER))
        self.wake()

    def pause(self, why: str, away: Sequence[str] = ()) -> None:
        self.paused = f"{why}; waiting for {listing(away)}" if away else why
        events.warn("paused", f"paused: {self.paused}. No round is spent meanwhile", reason=self.paused, absent=away)

    def unpause(self) -> None:
        if self.paused is not None:
            self.paused = None
            events.emit("resumed", "the pause is over")

    def attach(self, link: Link) -> None:
        """A new stream replaces that client's old one, so an identity never has two votes."""
        if old := self.links.get(link.name):
            old.end((grpc.StatusCode.ABORTED, f"another connection has joined as {link.name}"))
        self.links[link.name] = link
        self._present.discard(link.name)
        self._metered.add(link)
        self.exact &= link.meter.exact

    def detach(self, link: Link) -> None:
        link.end()
        if self.links.get(link.name) is link:
            del self.links[link.name]
            self._present.discard(link.name)
            if link.ready and self._goodbye is None:
                events.emit("left", f"{link.name} has left", client=link.name)
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._retire, link)
        self.wake()

    def _retire(self, link: Link) -> None:
        if link in self._metered:
            self._metered.remove(link)
            add_traffic(self._traffic, {link.name: link.meter.take()})
            link.meter.sever()

    def join(self, link: Link) -> None:
        link.ready = True
        if link.name in self._members and self.links.get(link.name) is link:
            self._present.add(link.name)
        self.silent.discard(link.name)
        self._offer(link)
        self.wake()

    def heard_from(self, link: Link) -> None:
        """After each whole reply, wanted or not."""
        name, exchange = link.name, self.exchange
        is_behind = exchange is None or name not in self._offered
        if is_behind or (exchange is not None and name not in exchange.pending):
            self._pace.answered(name)
        if not link.ended.done() and (name in self.silent or (name in self.slow and is_behind)):
            self.join(link)
        elif exchange is not None and self._complete(exchange):
            self.wake()

    def _offer(self, link: Link) -> None:
        if self._goodbye is not None:
            link.send(self._goodbye)
        elif self.exchange is not None and link.name in self.exchange.pending and link.name not in self._benched:
            link.strikes = 0
            self._offered.add(link.name)
            self._pace.asked(link.name, timed=isinstance(self.exchange, Updates))
            link.send(self.exchange.task(link.name))

    def reject(self, name: str, reason: Reason) -> None:
        """With no exchange open, it goes into the next one's record."""
        (self._between if self.exchange is None else self.exchange.rejected).setdefault(name, reason)

    def expel(self, link: Link, code: grpc.StatusCode, why: str) -> None:
        self.silent.add(link.name)
        events.warn("expelled", f"closed the stream of {link.name}: {why}", client=link.name)
        link.end((code, why))

    @contextlib.asynccontextmanager
    async def turn_to_send(self) -> AsyncIterator[None]:
        """Lets only a few large tasks fill gRPC's buffers at once.

        A turn lapses by itself, so soon that even if every peer is slow or deaf, the last has its
        task within a quarter of the deadline.
        """
        await self._downloads.acquire()
        held = True

        def release() -> None:
            nonlocal held
            if held:
                held = False
                self._downloads.release()

        seconds = min(_TURN_SECONDS, self._deadline / 4 * _DOWNLOADS / max(1, len(self.names)))
        timer = asyncio.get_running_loop().call_later(seconds, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    def wake(self) -> None:
        self._changed.set()

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return condition()

    def absent(self) -> list[str]:
        return [name for name in self.names if name not in self._present]

    async def gather(self, wait: float, *, majority: bool = True) -> None:
        """Wait for everyone; or, once most are here, for `wait` seconds more, so that nobody can veto the start."""
        start_at, pause = None, 2.0
        while absent := self.absent():
            if not majority or 2 * len(absent) < len(self.names):
                start_at = start_at or time.monotonic() + wait
                if time.monotonic() >= start_at:
                    events.warn("starting", f"going on without {listing(absent)}", absent=absent)
                    self.silent.update(absent)
                    return
            else:
                start_at = None
            seconds = pause if start_at is None else min(pause, start_at - time.monotonic())
            await self._until(lambda: len(self._present) == len(self._members), seconds)
            if absent := self.absent():
                total = len(self.names)
                message = f"waiting: {total - len(absent)} of {total} clients are here; absent: {listing(absent)}"
                events.emit("waiting", message, absent=absent)
            pause = min(1.5 * pause, 15.0)

    def _awaited(self, exchange: Exchange) -> Iterator[str]:
        return (name for name in exchange.pending if name not in self.silent and name not in self._benched)

    def _complete(self, exchange: Exchange) -> bool:
        if any(name not in self.slow for name in self._awaited(exchange)):
            return False
        if slow := len(list(self._awaited(exchange))):
            return len(exchange.accepted) >= exchange.enough and slow <= most_left_behind(len(exchange.cohort))
        # If the round would fail without the silent, they get until the deadline to come back.
        return self._roster_changed or not exchange.lacks_replies

    async def run(self, exchange: Exchange) -> None:
        """Until everyone has answered, or the deadline. In an outage the exchange stays open, however long it lasts."""
        exchange.rejected, self._between = self._between, {}
        self.exchange, self._offered, self._roster_changed = exchange, set(), False
        try:
            asked = self._whom_to_ask(exchange)
            exchange.asked = len(asked)
            self._ask(asked)
            await self._collect(exchange)
            while self._pauses and self._is_outage(exchange):
                await self._sit_out(exchange)
        finally:
            self.exchange = None
        if isinstance(exchange, Updates):
            exchange.seconds = self._pace.take_seconds()
        exchange.traffic = self.take_traffic({*exchange.cohort, *exchange.rejected})

    def _whom_to_ask(self, exchange: Exchange) -> list[str]:
        self._name_the_slow(exchange)
        asked = [name for name in exchange.cohort if name not in self.silent]
        self._benched = {name for name in asked if self._benched_until.get(name, 0) >= exchange.round}
        if exchange.kind == pb.FINAL or len(asked) - len(self._benched) < exchange.quorum:
            self._benched = set()
        return [name for name in asked if not (name in self._benched or (name in self.slow and self._pace.owes(name)))]

    def _name_the_slow(self, exchange: Exchange) -> None:
        """Everyone is waited for in the final exchange, which gives each site its model."""
        before, factor = self.slow, self._slow_factor
        self.slow = set() if factor is None or exchange.kind == pb.FINAL else self._pace.slow(self.names, factor)
        if factor is None and exchange.round % WINDOW == 0:
            self._mention_the_slow(exchange.round)
        elif new := sorted(self.slow - before):
            message = f"round {exchange.round}: {listing(new)} often took over {factor:g} times as long as the rest"
            events.warn("slow", f"{message}, and will not be waited for while enough others answer", clients=new)

    def _mention_the_slow(self, number: int) -> None:
        if new := sorted(self._pace.slow(self.names, _MENTIONED_FACTOR, _MENTIONED_SECONDS) - self._mentioned):
            self._mentioned.update(new)
            message = f"round {number}: {listing(new)} often took over {_MENTIONED_FACTOR:g} times as long as the rest"
            events.warn("slow", f"{message}. To stop waiting for them, set cohort.slow_factor", clients=new)

    def _ask(self, names: Iterable[str]) -> None:
        for link in map(self.links.get, names):
            if link is not None and link.ready:
                self._offer(link)

    async def _collect(self, exchange: Exchange) -> None:
        began = time.monotonic()
        if await self._until(lambda: self._complete(exchange), self._deadline) and self.slow:
            spent = time.monotonic() - began
            grace = min(_GRACE * spent, self._deadline - spent)
            await self._until(lambda: self._offered.isdisjoint(self._awaited(exchange)), grace)
            exchange.left_behind = sorted(self._awaited(exchange))
        for name in exchange.accepted & self._misses.keys():
            del self._misses[name], self._benched_until[name]
        if overdue := sorted(set(self._awaited(exchange)).difference(exchange.left_behind)):
            message = f"round {exchange.round}: no reply by the deadline from {listing(overdue)}"
            events.warn("overdue", message, round=exchange.round, clients=overdue)
        for name in overdue:
            self.silent.add(name)
            self._benched_until[name] = exchange.round + min(2 ** self._misses[name] - 1, _MAX_BENCH_ROUNDS)
            self._misses[name] += 1

    def _away(self, exchange: Exchange) -> list[str]:
        away = {*self.absent(), *self.silent, *exchange.refused} - exchange.accepted
        return [name for name in self.names if name in away]

    def _is_outage(self, exchange: Exchange) -> bool:
        """A cohort that fails while enough of the roster is here was unlucky, or mostly attackers: no outage."""
        if self._roster_changed or not exchange.lacks_replies:
            return False
        needed = max(exchange.attendance, exchange.quorum)
        # The first test follows from the second, and spares each of a crowd of returning clients a look at all.
        return (
            len(self._present) + len(exchange.accepted) < needed or len(self.names) - len(self._away(exchange)) < needed
        )

    async def _sit_out(self, exchange: Exchange) -> None:
        """Once enough are back, the rest get a new deadline: if all return, the round is that of an unbroken run."""
        self._benched = set()
        self._ask(exchange.pending - self._offered)
        while self._is_outage(exchange):
            self.pause(
                f"round {exchange.round} has {len(exchange.accepted)} of the {exchange.quorum} replies that it needs"
                if exchange.round
                else f"the scaling needs {exchange.quorum} sites' summaries, and has {len(exchange.accepted)}",
                self._away(exchange),
            )
            await self._until(lambda: not self._is_outage(exchange), _REMINDER_SECONDS)
        if not self._roster_changed:
            self.silent -= exchange.pending
            self.unpause()
            await self._collect(exchange)

    def take_traffic(self, names: Iterable[str] = ()) -> Traffic:
        """Of those clients, and of streams that have ended. An idle client's pings count when it is next asked."""
        traffic, self._traffic = self._traffic, {}
        for link in filter(None, map(self.links.get, names)):
            if any(moved := link.meter.take()):
                add_traffic(traffic, {link.name: moved})
        return traffic

    async def say_goodbye(self, error: str = "") -> None:
        self._goodbye = pb.Down(goodbye=pb.Goodbye(error=error))
        for link in self.links.values():
            if link.ready:
                self._offer(link)
        seconds = min(self._deadline, _GOODBYE_SECONDS + _GOODBYE_SECONDS_EACH * len(self.links))
        await self._until(lambda: self.links.keys() <= self.silent, seconds)

    def close(self) -> None:
        for link in list(self._metered):
            self._retire(link)
