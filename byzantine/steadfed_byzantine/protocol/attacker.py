"""The connection of a client that attacks the protocol."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Callable

import numpy as np
import torch

from steadfed_byzantine.protocol.base import ProtocolAttack
from steadfed_core.errors import InputError, ProtocolError
from steadfed_core.scaling import summary_bytes
from steadfed_core.settings.federation import Plan
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from steadfed_runtime.wire.kinds import ROUND_KINDS
from steadfed_runtime.wire.streams import StreamEndedError
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import OwnCode, Site
from steadfed_worker.transport.connection import Stream
from steadfed_worker.transport.dialer import Dialer, Dialling
from steadfed_worker.transport.tap import Note

_PAUSE_SECONDS = 0.01
_GIVE_UP_SECONDS = 10.0  # some never hear Goodbye, so all stop once the coordinator has been gone this long


class ProtocolAttacker:
    """`announce` tells colluding attackers that it was sampled, so that they do not wait for it."""

    plan: Plan  # once it has joined
    stream: Stream

    def __init__(
        self, site: Site, dialling: Dialling, attack: ProtocolAttack, code: OwnCode, announce: Callable[[Note], None]
    ) -> None:
        self.name, self._dialer, self._attack, self._announce = site.name, Dialer(site, dialling), attack, announce
        self._code = code
        self.rng = random.Random(site.name)
        self._joined = False
        self._d = self.turn = 0
        self.last: Reply | None = None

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
                            raise InputError(f"the coordinator refused {self.name}: {await call.details()}.") from None
                        if status == "UNAVAILABLE":
                            await asyncio.sleep(0.2)
                            heard_at = min(heard_at, time.monotonic()) if self._joined else heard_at
                            continue
                heard_at = time.monotonic()
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _converse(self, stream: Stream) -> bool:
        """Whether the run is over."""
        self.stream, plan, returning = stream, await stream.greet(self.name), self._joined
        if not returning:
            resources = SharedResources(plan, torch.device("cpu"), self._code)
            self.plan, self._d, self._joined = resources.plan, resources.shared.d, True
        await stream.ready()
        if not self._attack.reads:
            await asyncio.sleep(_GIVE_UP_SECONDS + 3 * plan.deadline)
            return False
        if self._attack.hangs_up and returning:
            return False
        while task := await stream.next_task(self._d):
            self._announce(Note(task.head.round, self.name, True, b""))
            if self._attack.hangs_up:
                return False
            await self._attack.answer(self, task.head)
        return True

    def valid(self, task: pb.Task, fill: float = 0.0, extra: int = 0) -> Reply:
        """A reply to the task in which every number is `fill`, with `extra` bytes after it."""
        head, payload = pb.Reply(round=task.round, kind=task.kind), b""
        if task.kind == pb.SUMMARY:
            payload = np.full(summary_bytes(self.plan.data) // 8, fill, "<f8").tobytes()
        elif task.kind in ROUND_KINDS:
            codec = self.plan.codec(self._d, ROUND_KINDS[task.kind], task.mask_seed)
            payload = bytes(codec.encode(torch.full((self._d,), fill), 0))
        else:
            head.score.train_loss = fill
        head.size = len(payload) + extra
        return Reply(head, payload + bytes(extra))

    async def join_again(self, name: str) -> None:
        async with self._dialer.stream() as second:
            with contextlib.suppress(StreamEndedError):
                await Stream(second).greet(name)
