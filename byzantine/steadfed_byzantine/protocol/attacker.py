"""Adversaries that attack the protocol instead of the learning."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Awaitable, Callable

import numpy as np
import torch

from steadfed_core.compression import codec_for
from steadfed_core.errors import InputError, ProtocolError
from steadfed_core.scaling import summary_bytes
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from steadfed_runtime.wire.options import CHUNK_BYTES
from steadfed_runtime.wire.streams import StreamEndedError
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import Site
from steadfed_worker.transport.connection import Stream
from steadfed_worker.transport.dialer import Dialer, Dialling
from steadfed_worker.transport.tap import Note

_PAUSE_SECONDS = 0.01
_GIVE_UP_SECONDS = 10.0  # some never hear Goodbye, so all stop once the coordinator has been gone this long
_BURST = 64


class ProtocolAttacker:
    """`announce` tells colluding attackers that it was sampled, so that they do not wait for it."""

    def __init__(
        self, site: Site, dialling: Dialling, kind: str, backbone: Plugin | None, announce: Callable[[Note], None]
    ) -> None:
        self._name, self._dialer, self._kind, self._announce = site.name, Dialer(site, dialling), kind, announce
        self._backbone = backbone
        self._rng = random.Random(site.name)
        self._plan: Plan | None = None
        self._d = self._turn = 0
        self._last: Reply | None = None

    async def run(self) -> None:
        heard_at = math.inf
        async with self._dialer:
            while time.monotonic() - heard_at < _GIVE_UP_SECONDS:
                async with self._dialer.stream() as call:
                    try:
                        if await self._converse(Stream(call)):
                            return
                    except (StreamEndedError, ProtocolError):
                        if (status := (await call.code()).name) == "PERMISSION_DENIED":
                            raise InputError(f"the coordinator refused {self._name}: {await call.details()}.") from None
                        if status == "UNAVAILABLE":
                            await asyncio.sleep(0.2)
                            heard_at = min(heard_at, time.monotonic()) if self._plan else heard_at
                            continue
                heard_at = time.monotonic()
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _converse(self, stream: Stream) -> bool:
        """Whether the run is over."""
        plan, returning = await stream.greet(self._name), self._plan is not None
        if not returning:
            self._plan, self._d = plan, SharedResources(plan, torch.device("cpu"), self._backbone).shared.d
        await stream.ready()
        if self._kind == "never_read":
            await asyncio.sleep(_GIVE_UP_SECONDS + 3 * plan.deadline)
            return False
        if self._kind == "reconnect_flood" and returning:
            return False
        act: Callable[[Stream, pb.Task], Awaitable[None]] = getattr(self, f"_{self._kind}")
        while task := await stream.next_task(self._d):
            self._announce(Note(task.head.round, self._name, True, b""))
            if self._kind == "reconnect_flood":
                return False
            await act(stream, task.head)
        return True

    def _valid(self, task: pb.Task, fill: float = 0.0, extra: int = 0) -> Reply:
        assert self._plan is not None
        head = pb.Reply(round=task.round, kind=task.kind)
        if task.kind == pb.SUMMARY:
            head.size = summary_bytes(self._plan.data) + extra
        elif task.kind in (pb.EVALUATE, pb.FINAL):
            head.score.train_loss = fill
            head.size = extra
        else:
            head.size = codec_for(self._plan, self._d, task.kind, task.mask_seed).size + extra
        return Reply(head, np.full(head.size // 4 + 1, fill, "<f4").tobytes()[: head.size])

    async def _silent(self, stream: Stream, task: pb.Task) -> None:
        """Reads its tasks, and never answers."""

    _reconnect_flood = _silent

    async def _not_finite(self, stream: Stream, task: pb.Task) -> None:
        await stream.write(self._valid(task, self._rng.choice([math.nan, math.inf])).frames())

    async def _wrong_length(self, stream: Stream, task: pb.Task) -> None:
        await stream.write(self._valid(task, extra=4).frames())

    async def _oversized(self, stream: Stream, task: pb.Task) -> None:
        """By turns a reply that announces an exabyte, and one frame that is too large."""
        self._turn += 1
        head = pb.Reply(round=task.round, kind=task.kind, size=2**60)
        data = bytes(CHUNK_BYTES if self._turn % 2 else 32 * CHUNK_BYTES)
        await stream.write([pb.Up(reply=head, data=data).SerializeToString()])

    async def _endless(self, stream: Stream, task: pb.Task) -> None:
        """A valid reply, and then data until the stream is closed."""
        await stream.write(self._valid(task).frames())
        more = pb.Up(data=bytes(CHUNK_BYTES)).SerializeToString()
        while not stream.call.done():
            await stream.write([more])
            await asyncio.sleep(0)

    async def _trickle(self, stream: Stream, task: pb.Task) -> None:
        """A valid reply, more than a deadline for each frame. A slow link profile trickles the bytes as well."""
        assert self._plan is not None
        for frame in self._valid(task).frames():
            await asyncio.sleep(1.2 * self._plan.deadline)
            await stream.write([frame])

    async def _replay(self, stream: Stream, task: pb.Task) -> None:
        """Its last reply again, and then the new one twice."""
        new = self._valid(task)
        for reply in (self._last or new, new, new):
            await stream.write(reply.frames())
        self._last = new

    async def _unsolicited(self, stream: Stream, task: pb.Task) -> None:
        for ahead in range(1, _BURST):
            reply = self._valid(task)
            reply.head.round += ahead
            await stream.write(reply.frames())

    async def _garbage(self, stream: Stream, task: pb.Task) -> None:
        await stream.write([self._rng.randbytes(self._rng.randrange(2000)) for _ in range(_BURST)])

    async def _absurd_metrics(self, stream: Stream, task: pb.Task) -> None:
        reply = self._valid(task)
        reply.head.score.metric = self._rng.choice([-1.0, 1e308, math.nan])
        reply.head.score.train_loss = self._rng.choice([-1e308, 1e308, math.inf])
        await stream.write(reply.frames())

    async def _absurd_names(self, stream: Stream, task: pb.Task) -> None:
        """Answers, and tries to join a second time under a name that is none."""
        name = self._rng.choice(["", "x" * 10**6, "../../etc", "<script>", "a\nb\0\x1b[2J", self._name + " "])
        async with self._dialer.stream() as second:
            with contextlib.suppress(StreamEndedError):
                await Stream(second).greet(name)
        await stream.write(self._valid(task).frames())
