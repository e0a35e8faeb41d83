"""Who is connected, and running one exchange over their streams. It lives on the event loop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable

import grpc
from cryptography import x509

from steadfed_core.errors import listing
from steadfed_runtime import events
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_server.rounds.exchange import Exchange, Reason, Traffic
from steadfed_server.store.progress import add_traffic
from steadfed_server.transport.meter import Meter

_GOODBYE_SECONDS = 3.0
_LINGER_SECONDS = 1.0
_MAX_BENCH_ROUNDS = 64
_DOWNLOADS = 8
_TURN_SECONDS = 0.25


class Link:
    """One client's stream. Its outbox holds one message, so a peer that never reads costs no more."""

    def __init__(self, name: str, meter: Meter, certificate: x509.Certificate | None) -> None:
        self.name = name
        self.certificate = certificate
        self.meter = meter
        self.ready = False
        self.strikes = 0  # unwanted replies since its last task
        self.ended: asyncio.Future[tuple[grpc.StatusCode, str] | None] = asyncio.get_running_loop().create_future()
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
    def __init__(self, names: list[str], deadline: float) -> None:
        self.names = names
        self.links: dict[str, Link] = {}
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

    def attach(self, link: Link) -> None:
        """A new stream replaces that client's old one, so an identity never has two votes."""
        if old := self.links.get(link.name):
            old.end((grpc.StatusCode.ABORTED, f"another connection has joined as {link.name}"))
        self.links[link.name] = link
        self._metered.add(link)
        self.exact &= link.meter.exact

    def detach(self, link: Link) -> None:
        link.end()
        if self.links.get(link.name) is link:
            del self.links[link.name]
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
        self.silent.discard(link.name)
        self._offer(link)
        self.wake()

    def heard_from(self, link: Link) -> None:
        """After each whole reply, wanted or not."""
        if link.name in self.silent and not link.ended.done():
            self.join(link)
        elif self.exchange is not None and self._complete(self.exchange):
            self.wake()

    def _offer(self, link: Link) -> None:
        if self._goodbye is not None:
            link.send(self._goodbye)
        elif self.exchange is not None and link.name in self.exchange.pending and link.name not in self._benched:
            link.strikes = 0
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

        seconds = min(_TURN_SECONDS, self._deadline / 4 * _DOWNLOADS / len(self.names))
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
        return [name for name in self.names if name not in self.links or not self.links[name].ready]

    async def gather(self, wait: float, *, majority: bool = True) -> None:
        """Wait for everyone; or, once most are here, for `wait` seconds more, so that nobody can veto the start."""
        total, start_at, pause = len(self.names), None, 2.0
        while absent := self.absent():
            if not majority or 2 * len(absent) < total:
                start_at = start_at or time.monotonic() + wait
                if time.monotonic() >= start_at:
                    events.warn("starting", f"going on without {listing(absent)}", absent=absent)
                    self.silent.update(absent)
                    return
            seconds = pause if start_at is None else min(pause, start_at - time.monotonic())
            await self._until(lambda: not self.absent(), seconds)
            if absent := self.absent():
                message = f"waiting: {total - len(absent)} of {total} clients are here; absent: {listing(absent)}"
                events.emit("waiting", message, absent=absent)
            pause = min(1.5 * pause, 15.0)

    def _complete(self, exchange: Exchange) -> bool:
        if any(name not in self.silent and name not in self._benched for name in exchange.pending):
            return False
        # If the round would fail without the silent, they get until the deadline to come back.
        return not len(exchange.accepted) < exchange.quorum <= len(exchange.accepted) + len(exchange.pending)

    async def run(self, exchange: Exchange) -> None:
        exchange.rejected, self._between = self._between, {}
        asked = [name for name in exchange.cohort if name not in self.silent]
        self._benched = {name for name in asked if self._benched_until.get(name, 0) >= exchange.round}
        if exchange.kind == pb.FINAL or len(asked) - len(self._benched) < exchange.quorum:
            self._benched = set()
        asked = [name for name in asked if name not in self._benched]
        exchange.asked = len(asked)
        self.exchange = exchange
        try:
            for name in asked:
                if (link := self.links.get(name)) and link.ready:
                    self._offer(link)
            await self._until(lambda: self._complete(exchange), self._deadline)
        finally:
            self.exchange = None
        self._note_misses(exchange)
        exchange.traffic = self.take_traffic({*exchange.cohort, *exchange.rejected})

    def _note_misses(self, exchange: Exchange) -> None:
        for name in exchange.accepted & self._misses.keys():
            del self._misses[name]
        if overdue := sorted(exchange.pending - self.silent - self._benched):
            message = f"round {exchange.round}: no reply by the deadline from {listing(overdue)}"
            events.warn("overdue", message, round=exchange.round, clients=overdue)
        for name in overdue:
            self.silent.add(name)
            self._benched_until[name] = exchange.round + min(2 ** self._misses[name] - 1, _MAX_BENCH_ROUNDS)
            self._misses[name] += 1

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
        await self._until(lambda: self.links.keys() <= self.silent, min(self._deadline, _GOODBYE_SECONDS))

    def close(self) -> None:
        for link in list(self._metered):
            self._retire(link)
