"""The sending end of the lab's tap, through which attackers learn what a real one could only guess."""

import asyncio
import contextlib
from dataclasses import dataclass

import grpc

from steadfed_core.vectors import to_bytes
from steadfed_core.wire import tap_pb2
from steadfed_core.wire.framing import Buffer, frames
from steadfed_core.wire.options import Address, client_options
from steadfed_core.wire.streams import STREAM_ERRORS, TAP
from steadfed_worker.client import Update


@dataclass(frozen=True)
class Note:
    """That a client was sampled; and unless `vector` is empty, its honest vector."""

    round: int
    client: str
    attacker: bool
    vector: Buffer

    @classmethod
    def of(cls, update: Update, client: str, *, attacker: bool, with_vector: bool) -> "Note":
        return cls(update.task.round, client, attacker, to_bytes(update.as_sent) if with_vector else b"")


class Tap:
    """Posting never waits, so attackers cannot slow an honest worker down."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._notes: dict[str, Note] = {}  # the latest round's, for a listener that restarts
        self._unsent: dict[str, Note] = {}
        self._posted = asyncio.Event()

    def post(self, note: Note) -> None:
        if self._notes and next(iter(self._notes.values())).round != note.round:
            self._notes, self._unsent = {}, {}
        self._notes[note.client] = self._unsent[note.client] = note
        self._posted.set()

    async def run(self) -> None:
        """Until it is cancelled."""
        async with grpc.aio.insecure_channel(str(self._address), client_options(self._address)) as channel:
            while True:
                call: grpc.aio.StreamUnaryCall[bytes, bytes] = channel.stream_unary(TAP)(wait_for_ready=True)
                call.add_done_callback(lambda _: self._posted.set())
                self._unsent = dict(self._notes)
                with contextlib.suppress(*STREAM_ERRORS):
                    await self._send(call)
                await asyncio.sleep(0.1)

    async def _send(self, call: "grpc.aio.StreamUnaryCall[bytes, bytes]") -> None:
        while not call.done():
            self._posted.clear()
            while self._unsent:
                _, note = self._unsent.popitem()
                head = tap_pb2.Note(round=note.round, client=note.client, attacker=note.attacker, size=len(note.vector))
                for frame in frames(tap_pb2.TapFrame(note=head), [note.vector]):
                    await call.write(frame)
            await self._posted.wait()
