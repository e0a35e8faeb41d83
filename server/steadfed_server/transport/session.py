"""One client's stream, from handshake to end. Everything read here is hostile until checked."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import grpc

from steadfed_core.errors import ProtocolError
from steadfed_core.methods.values import RoundKind
from steadfed_core.scaling import summary_bytes
from steadfed_core.settings.federation import Plan
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import VERSION, Buffer, Frame, Task, frames, parse, read_payload
from steadfed_runtime.wire.streams import STREAM_ERRORS, Context, StreamEndedError, read_frame
from steadfed_server.rounds.exchange import Exchange, Reason
from steadfed_server.transport.broadcast import Broadcast
from steadfed_server.transport.connections import Connections, Link
from steadfed_server.transport.gate import Gate, RefusedError
from steadfed_server.transport.meter import Meter, SocketFinder

HELLO_SECONDS = 10.0
_PROMPTLY_GREETED = 1000  # clients
MAX_STRIKES = 16
_LARGE_BYTES, _LARGE_BYTES_IN_ALL = 2**18, 2**24  # of one task; of a cohort's
_FLUSH_SECONDS = 1.0


def hello_seconds(roster: int) -> float:
    """When a crowd dials at once, each waits for the rest. Cutting them off would only make them all dial again."""
    return HELLO_SECONDS * max(1.0, roster / _PROMPTLY_GREETED)


class Sessions:
    def __init__(
        self, connections: Connections, gate: Gate, finder: SocketFinder, plan: Plan, d: int, rounds: int = 0
    ) -> None:
        self._connections, self._gate, self._finder = connections, gate, finder
        self._broadcast = Broadcast()
        text = plan.model_dump_json(exclude={"frozen_hash"}).encode()
        welcome = pb.Welcome(version=VERSION, size=len(text), rounds=rounds, frozen_hash=plan.frozen_hash)
        self._welcome = list(frames(pb.Down(welcome=welcome), [text]))
        # The margin lets a reply that is merely
        # of the wrong length be rejected without ending the stream.
        self._largest = max(8 * d, plan.codec(d, RoundKind.MOMENTUM, 1).size) + summary_bytes(plan.data) + 1024

    async def serve(self, _requests: AsyncIterator[bytes], context: Context) -> None:
        try:
            certificate = self._gate.screen(context)
            async with asyncio.timeout(hello_seconds(len(self._connections.names))):
                raw = await read_frame(context)
            name = self._gate.admit(parse(pb.Up, raw), certificate)
        except StreamEndedError:
            return
        except (TimeoutError, ProtocolError):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a stream must begin with Hello")
        except RefusedError as refusal:
            await context.abort(refusal.code, str(refusal))
        socket = self._finder.find(context.peer(), len(self._connections.names))
        link = Link(name, Meter(socket), certificate)
        link.meter.saw_up(raw)
        self._connections.attach(link)
        receiving = asyncio.create_task(self._receive(link, context))
        sending = asyncio.create_task(self._send(link, context))
        try:
            endings: list[asyncio.Future[Any]] = [link.ended, receiving, sending]
            done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            for finished in done:
                finished.result()
        finally:
            receiving.cancel()
            if not link.is_writing:  # else it stops by itself, after that frame or with the connection
                sending.cancel()
            self._connections.detach(link)
            self._finder.ended(socket)
        if status := link.ended.result():
            await asyncio.wait([sending], timeout=_FLUSH_SECONDS)  # gRPC loses a status that overtakes a write
            with contextlib.suppress(grpc.aio.InternalError):
                await context.abort(*status)

    async def _send(self, link: Link, context: Context) -> None:
        """The only writer: gRPC refuses overlapping writes, and a round must never wait for one."""

        async def write(message: Iterable[bytes]) -> None:
            for frame in message:
                link.is_writing = True
                await context.write(frame)
                link.is_writing = False
                link.meter.saw_down(frame)
                if link.ended.done():
                    raise StreamEndedError

        async def send(message: Task | pb.Down) -> None:
            if isinstance(message, pb.Down):
                await write(frames(message))
            elif message.head.size < min(_LARGE_BYTES, _LARGE_BYTES_IN_ALL // max(1, message.head.cohort_size)):
                await write(self._broadcast.frames(message))
            else:
                async with self._connections.turn_to_send():
                    await write(self._broadcast.frames(message))

        with contextlib.suppress(StreamEndedError, *STREAM_ERRORS):
            await write(self._welcome)
            while True:
                await send(await link.next_message())

    async def _receive(self, link: Link, context: Context) -> None:
        async def read() -> Frame[pb.Up]:
            raw = await read_frame(context)
            if link.ended.done():
                raise StreamEndedError
            link.meter.saw_up(raw)
            return Frame.parse(pb.Up, raw)

        try:
            if (await read()).head != "ready":
                raise ProtocolError("Ready must follow Hello")
            self._connections.join(link)
            while True:
                await self._receive_reply(link, await read(), read)
                self._connections.heard_from(link)
        except StreamEndedError:
            pass
        except ProtocolError as error:
            self._expel(link, str(error))

    async def _receive_reply(
        self, link: Link, frame: Frame[pb.Up], read: Callable[[], Awaitable[Frame[pb.Up]]]
    ) -> None:
        connections, name, head = self._connections, link.name, frame.message.reply
        exchange = connections.exchange
        if frame.head != "reply":
            raise ProtocolError("only replies may follow Ready")
        if exchange is not None and exchange.grant_resend(name, head):
            link.send(exchange.task(name))
            return
        if exchange is None or not exchange.admit(name, head):
            connections.reject(name, Reason.LATE)
            link.strikes += 1
            if link.strikes > MAX_STRIKES or head.size > self._largest:
                raise ProtocolError("too many unwanted replies, or one far too long")
            await read_payload(frame, head.size, read, lambda _offset, _data: None)
            return

        # A payload that trickles in must neither touch a closed exchange nor keep it in memory.
        alive = weakref.ref(exchange)
        del exchange

        def still_open() -> Exchange | None:
            return connections.exchange if connections.exchange is alive() else None

        def put(offset: int, data: Buffer) -> None:
            if current := still_open():
                current.write(name, offset, data)

        await read_payload(frame, head.size, read, put)
        if current := still_open():
            current.finish(name, head)
        else:
            connections.reject(name, Reason.LATE)

    def _expel(self, link: Link, why: str) -> None:
        exchange = self._connections.exchange
        if exchange is not None and link.name in exchange.pending:
            exchange.settle(link.name, Reason.MALFORMED)
        self._connections.reject(link.name, Reason.MALFORMED)
        self._connections.expel(link, grpc.StatusCode.INVALID_ARGUMENT, why)
