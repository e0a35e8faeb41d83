"""The sending end of the lab's tap, through which attackers learn what a real one could only guess."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import grpc

from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import norm, to_bytes
from steadfed_runtime.wire import tap_pb2
from steadfed_runtime.wire.framing import Buffer, frames
from steadfed_runtime.wire.options import Address, client_options
from steadfed_runtime.wire.streams import STREAM_ERRORS, TAP
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.update import Update
from steadfed_worker.site import Disclosure


@dataclass(frozen=True)
class Context:
    """As in tap.proto. `model` is empty unless two of them are the only way to learn the aggregate."""

    full: bool
    version: int
    norm: float
    g_norm: float
    model: Buffer

    @classmethod
    def of(cls, update: Update, plan: Plan) -> "Context":
        point, task = update.point, update.task
        return cls(
            update.kind.is_full,
            task.model.version,
            norm(update.as_decoded),
            0.0 if point.direction is None else norm(point.direction),
            to_bytes(point.x) if plan.method.is_centred(plan.compression) else b"",
        )


@dataclass(frozen=True)
class Note:
    """That a client was sampled; and unless `vector` is empty, its honest vector."""

    round: int
    client: str
    attacker: bool
    vector: Buffer
    context: Context | None = None

    @property
    def size(self) -> int:
        """Of the vector, in bytes."""
        return len(self.vector)

    @classmethod
    def of(cls, update: Update, client: Client, told: Disclosure, *, attacker: bool) -> "Note":
        vector = to_bytes(update.as_sent) if told.vector else b""
        context = Context.of(update, client.plan) if told.context else None
        return cls(update.task.round, client.name, attacker, vector, context)

    @classmethod
    def parse(cls, head: tap_pb2.Note, payload: bytes) -> "Note":
        seen, cut = head.context, len(payload) - head.context.model_size
        context = Context(seen.full, seen.version, seen.norm, seen.g_norm, payload[cut:])
        return cls(head.round, head.client, head.attacker, payload[:cut], context if head.HasField("context") else None)

    def frames(self) -> Iterator[bytes]:
        seen, model = self.context, self.context.model if self.context else b""
        head = tap_pb2.Note(
            round=self.round, client=self.client, attacker=self.attacker, size=len(self.vector) + len(model)
        )
        if seen is not None:
            head.context.CopyFrom(
                tap_pb2.Context(
                    full=seen.full, version=seen.version, norm=seen.norm, g_norm=seen.g_norm, model_size=len(model)
                )
            )
        return frames(tap_pb2.TapFrame(note=head), [self.vector, model])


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
                for frame in self._unsent.popitem()[1].frames():
                    await call.write(frame)
            await self._posted.wait()
