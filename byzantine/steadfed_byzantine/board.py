"""Where an adversary process pools what it learns: from its own clients, and over the tap."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc

from steadfed_core.errors import ProtocolError
from steadfed_core.wire import tap_pb2
from steadfed_core.wire.framing import parse, read_whole
from steadfed_core.wire.options import Address, server_options
from steadfed_core.wire.streams import Context, Handlers, StreamEndedError, bind, read_frame
from steadfed_worker.tap import Note

_ROUNDS_KEPT = 2


class Board:
    def __init__(self) -> None:
        self._rounds: dict[int, dict[str, Note]] = {}
        self._waiting: set[tuple[int, int, asyncio.Event]] = set()

    def post(self, note: Note) -> None:
        notes = self._rounds.setdefault(note.round, {})
        notes[note.client] = note
        while len(self._rounds) > _ROUNDS_KEPT:
            del self._rounds[next(iter(self._rounds))]
        for round_number, count, complete in self._waiting:
            if round_number == note.round and len(notes) >= count:
                complete.set()

    async def gather(self, round_number: int, count: int, seconds: float) -> list[Note]:
        """The round's notes, once there are `count` of them or the time is up."""
        if len(self._rounds.get(round_number, {})) < count:
            self._waiting.add(wish := (round_number, count, asyncio.Event()))
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wish[2].wait(), seconds)
            finally:
                self._waiting.remove(wish)
        return list(self._rounds.get(round_number, {}).values())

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
        async def read() -> tap_pb2.TapFrame:
            return parse(tap_pb2.TapFrame, await read_frame(context))

        with contextlib.suppress(StreamEndedError, ProtocolError):
            while True:
                head = (frame := await read()).note
                vector = b"".join(await read_whole(frame, head.size, read))
                self.post(Note(head.round, head.client, head.attacker, vector))
        return b""
