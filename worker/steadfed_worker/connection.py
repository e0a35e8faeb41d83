"""One client's connection: it dials out, answers tasks, and dials again when the stream breaks."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import grpc
from pydantic import ValidationError

from steadfed_core import events
from steadfed_core.errors import InputError, ProtocolError, RunError
from steadfed_core.settings.federation import Plan
from steadfed_core.wire import federation_pb2 as pb
from steadfed_core.wire.framing import VERSION, Reply, Task, frames, parse, read_whole
from steadfed_core.wire.options import KEEPALIVE_SECONDS, Address, client_options
from steadfed_core.wire.streams import SESSION, STREAM_ERRORS, Call, StreamEndedError, read_frame
from steadfed_worker.folder import MODEL
from steadfed_worker.site import Site

_MAX_PLAN_BYTES = 2**26
_MAX_PAUSE_SECONDS = 2.0
_REMINDER_SECONDS = 30.0
# A site that has its final model stops looking for a coordinator that never said goodbye.
_FINISHED_PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class Responder:
    d: int
    respond: Callable[[Task], Awaitable[Reply]]


Prepare = Callable[[Site, Plan], Awaitable[Responder]]


@dataclass(frozen=True)
class Dialling:
    server: Address
    keepalive: float = KEEPALIVE_SECONDS


class Connection:
    def __init__(self, site: Site, dialling: Dialling, prepare: Prepare) -> None:
        self._site, self._dialling, self._prepare = site, dialling, prepare
        self._plan: Plan | None = None
        self._responder: Responder | None = None
        self._outage_began: float | None = None
        self._next_reminder = 0.0

    async def run(self) -> None:
        """Until the coordinator says goodbye."""
        server = self._dialling.server
        while True:
            async with grpc.aio.insecure_channel(
                str(server), client_options(server, self._dialling.keepalive)
            ) as channel:
                call: Call = channel.stream_stream(SESSION)()
                try:
                    await self._converse(call)
                    return
                except StreamEndedError:
                    self._explain(await call.code(), await call.details())
                except ProtocolError as error:
                    raise RunError(f"the coordinator at {server} broke the protocol: {error}.") from None
            now = time.monotonic()
            self._outage_began = self._outage_began or now
            if now - self._outage_began > _FINISHED_PATIENCE_SECONDS and self._has_model():
                return
            pause = min(0.1 + (now - self._outage_began) / 5, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _has_model(self) -> bool:
        return (self._site.state / MODEL).exists()

    def _explain(self, code: grpc.StatusCode, details: str) -> None:
        """Raises if trying again cannot help."""
        name, server = self._site.name, self._dialling.server
        if code in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.PERMISSION_DENIED):
            raise InputError(f"the coordinator at {server} refused {name}: {details}.")
        if code == grpc.StatusCode.UNIMPLEMENTED:
            raise InputError(f"{server} is a gRPC server, but not a steadfed coordinator. Check --server.")
        if code == grpc.StatusCode.ABORTED:
            raise RunError(f"{details}. An identity has one vote, so run one worker for it.")
        if time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER_SECONDS
            events.emit("waiting", f"{name} is waiting for the coordinator at {server}", client=name, detail=details)

    async def _converse(self, call: Call) -> None:
        async def read() -> pb.Down:
            return parse(pb.Down, await read_frame(call))

        await _write(call, frames(pb.Up(hello=pb.Hello(version=VERSION, name=self._site.name))))
        frame = await read()
        if frame.WhichOneof("head") != "welcome" or frame.welcome.size > _MAX_PLAN_BYTES:
            raise ProtocolError("Welcome must follow Hello")
        responder = await self._accept(b"".join(await read_whole(frame, frame.welcome.size, read)))
        await _write(call, frames(pb.Up(ready=pb.Ready())))
        self._outage_began, self._next_reminder = None, 0.0
        events.emit("joined", f"{self._site.name} has joined {self._dialling.server}", client=self._site.name)
        while (frame := await read()).WhichOneof("head") == "task":
            if frame.task.size > 8 * responder.d:
                raise ProtocolError("a task is longer than the model allows")
            task = Task(frame.task, await read_whole(frame, frame.task.size, read))
            await _write(call, (await responder.respond(task)).frames())
            del task, frame
        if frame.WhichOneof("head") != "goodbye":
            raise ProtocolError("only tasks and Goodbye may follow Ready")
        if frame.goodbye.error:
            raise RunError(f"the coordinator stopped: {frame.goodbye.error}")
        if not self._has_model():
            events.warn("finished", f"the run ended while {self._site.name} was away, so it has no final model")

    async def _accept(self, text: bytes) -> Responder:
        try:
            plan = Plan.model_validate_json(text)
        except ValidationError:
            raise InputError(
                "this worker does not understand the coordinator's settings. Install the same release on both."
            ) from None
        if self._responder is None or plan != self._plan:
            self._plan, self._responder = plan, await self._prepare(self._site, plan)
        return self._responder


async def _write(call: Call, message: Iterable[bytes]) -> None:
    """A failure shows at the next read, after whatever the coordinator sent before it closed."""
    with contextlib.suppress(*STREAM_ERRORS):
        for frame in message:
            await call.write(frame)
