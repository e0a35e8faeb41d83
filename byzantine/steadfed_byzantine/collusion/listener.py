"""Where an adversary process pools what it learns: from its own clients, and over the tap."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc

from steadfed_byzantine.collusion.observations import Observations
from steadfed_core.errors import ProtocolError
from steadfed_runtime.wire import tap_pb2
from steadfed_runtime.wire.framing import Frame, read_whole
from steadfed_runtime.wire.options import Address, server_options
from steadfed_runtime.wire.streams import Context, Handlers, StreamEndedError, bind, read_frame
from steadfed_worker.transport.tap import Note


class TapListener:
    def __init__(self, observations: Observations) -> None:
        self._observations = observations
        self._waiting: set[tuple[int, int, asyncio.Event]] = set()

    def post(self, note: Note) -> None:
        self._observations.post(note)
        for round_number, count, complete in self._waiting:
            if round_number == note.round and self._observations.count(round_number) >= count:
                complete.set()

    async def gather(self, round_number: int, count: int, seconds: float) -> Observations:
        """A copy for another thread, once the round has `count` notes or the time is up."""
        if self._observations.count(round_number) < count:
            self._waiting.add(wish := (round_number, count, asyncio.Event()))
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wish[2].wait(), seconds)
            finally:
                self._waiting.remove(wish)
        return self._observations.copy()

    @contextlib.asynccontextmanager
    async def listening(self, address: Address) -> AsyncIterator[None]:
        server = grpc.aio.server(options=server_options())
        handlers: Handlers = {"Post": grpc.stream_unary_rpc_method_handler(self._receive)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("steadfed.Tap", handlers)])
        bind(server, address, None)
        await server.start()
        try:
            yield
        finally:
            await server.stop(grace=None)

    async def _receive(self, _requests: AsyncIterator[bytes], context: Context) -> bytes:
        async def read() -> Frame[tap_pb2.TapFrame]:
            return Frame.parse(tap_pb2.TapFrame, await read_frame(context))

        with contextlib.suppress(StreamEndedError, ProtocolError):
            while True:
                head = (frame := await read()).message.note
                self.post(Note.parse(head, b"".join(await read_whole(frame, head.size, read))))
        return b""
