"""One client's connection: it dials out, answers tasks, and dials again when the stream breaks."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import grpc
from pydantic import ValidationError

from steadfed_core.errors import CoordinatorStoppedError, InputError, ProtocolError, RunError
from steadfed_core.scaling import summary_bytes
from steadfed_core.settings.federation import Plan
from steadfed_runtime import events, storage
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import VERSION, Frame, Reply, Task, frames, read_whole
from steadfed_runtime.wire.proxy import raise_if_login_refused, with_route
from steadfed_runtime.wire.streams import STREAM_ERRORS, Call, StreamEndedError, read_frame
from steadfed_worker.consent.guard import guard_for
from steadfed_worker.inference.site_model import MODEL
from steadfed_worker.site import Site
from steadfed_worker.transport.diagnosis import diagnose
from steadfed_worker.transport.dialer import Dialer, Dialling

_MAX_PLAN_BYTES = 2**26
_MAX_PAUSE_SECONDS = 2.0
_REMINDER_SECONDS = 30.0
# A site that is started again after its run has ended stops looking for the coordinator.
_FINISHED_PATIENCE_SECONDS = 60.0
# In the folder of a site that has a model, but no goodbye: the coordinator may have to run the last round again.
_UNCONFIRMED = ".unconfirmed"


@dataclass(frozen=True)
class Responder:
    d: int
    respond: Callable[[Task], Awaitable[Reply]]


Prepare = Callable[[Site, Plan], Awaitable[Responder]]


class Stream:
    """A call, from the client's side."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.answered = False  # whether any frame has come
        self.rounds: int | None = None  # if the coordinator has said
        self._scaling_bytes = 0

    async def read(self) -> Frame[pb.Down]:
        raw = await read_frame(self.call)
        self.answered = True
        return Frame.parse(pb.Down, raw)

    async def write(self, message: Iterable[bytes]) -> None:
        """A failure shows at the next read, after whatever the coordinator sent before it closed."""
        with contextlib.suppress(*STREAM_ERRORS):
            for frame in message:
                await self.call.write(frame)

    async def greet(self, name: str) -> Plan:
        await self.write(frames(pb.Up(hello=pb.Hello(version=VERSION, name=name))))
        welcome = (frame := await self.read()).message.welcome
        if frame.head != "welcome" or welcome.size > _MAX_PLAN_BYTES:
            raise ProtocolError("Welcome must follow Hello")
        try:
            plan = Plan.model_validate_json(b"".join(await read_whole(frame, welcome.size, self.read)))
        except ValidationError:
            raise InputError(
                "this worker does not understand the coordinator's settings. Install the same release on both."
            ) from None
        self.rounds, self._scaling_bytes = min(welcome.rounds, 2**31 - 1) or None, summary_bytes(plan.data)
        return plan.model_copy(update={"frozen_hash": welcome.frozen_hash or None})

    async def ready(self) -> None:
        await self.write(frames(pb.Up(ready=pb.Ready())))

    async def next_task(self, d: int) -> Task | None:
        """None once the run is complete."""
        message = (frame := await self.read()).message
        if frame.head == "goodbye":
            if message.goodbye.error:
                raise CoordinatorStoppedError(f"the coordinator stopped: {message.goodbye.error}")
            return None
        if frame.head != "task" or message.task.size > 8 * d + self._scaling_bytes:
            raise ProtocolError("only tasks that fit the model, and Goodbye, may follow Ready")
        head = pb.Task()
        head.CopyFrom(message.task)  # so that it does not keep the frame's data alive
        return Task(head, await read_whole(frame, head.size, self.read))


class Connection:
    def __init__(self, site: Site, dialling: Dialling, prepare: Prepare) -> None:
        self._site, self._dialer, self._prepare = site, Dialer(site, dialling), prepare
        self._guard = guard_for(site, str(dialling.server))
        self._plan: Plan | None = None
        self._responder: Responder | None = None
        self._outage_began: float | None = None
        self._next_reminder = 0.0

    async def run(self) -> None:
        """Until the coordinator says goodbye."""
        await self._guard.watch(self._keep_dialling())

    async def _keep_dialling(self) -> None:
        async with self._dialer:
            while not await self._attempt():
                now = time.monotonic()
                self._outage_began = self._outage_began or now
                if now - self._outage_began > _FINISHED_PATIENCE_SECONDS and self._was_told_the_end():
                    message = f"the run of {self._site.name} has ended, and no coordinator has gone on with it"
                    events.emit("finished", message, client=self._site.name)
                    return
                pause = min(0.1 + (now - self._outage_began) / 5, _MAX_PAUSE_SECONDS)
                await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _attempt(self) -> bool:
        async with self._dialer.stream() as call:
            stream = Stream(call)
            try:
                await self._converse(stream)
            except StreamEndedError:
                await self._explain(stream)
                return False
            except ProtocolError as error:
                raise RunError(f"the coordinator at {self._dialer.server} broke the protocol: {error}.") from None
        return True

    def _has_model(self) -> bool:
        return (self._site.state / MODEL).exists()

    def _was_told_the_end(self) -> bool:
        return self._has_model() and not (self._site.state / _UNCONFIRMED).exists()

    def _await_the_goodbye(self) -> None:
        if self._has_model():
            storage.write_file(self._site.state / _UNCONFIRMED, "", durable=self._site.durable)

    async def _explain(self, ended: Stream) -> None:
        """Raises if trying again cannot help."""
        name, server = self._site.name, self._dialer.server
        code, details = await ended.call.code(), await ended.call.details()
        if code in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.PERMISSION_DENIED):
            raise InputError(f"the coordinator at {server} refused {name}: {details}.")
        if code == grpc.StatusCode.UNIMPLEMENTED:
            raise InputError(f"{server} is a gRPC server, but not a steadfed coordinator. Check --server.")
        if code == grpc.StatusCode.ABORTED:
            raise RunError(f"{details}. An identity has one vote, so run one worker for it.")
        raise_if_login_refused(server, details)
        outage_or_mismatch = code == grpc.StatusCode.UNAVAILABLE and not ended.answered
        if outage_or_mismatch and (problem := await asyncio.to_thread(diagnose, server, self._dialer.bundle)):
            raise InputError(problem)
        if time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + _REMINDER_SECONDS
            why = with_route(server, details.rpartition("last error: ")[2].strip()[:200] or code.name)
            message = f"{name} is waiting for the coordinator at {server} ({why})"
            if (self._site.state / _UNCONFIRMED).exists():
                message += ". It has a model, but has not heard that the run is complete; if it is, stop this worker"
            events.emit("waiting", message, client=name)

    async def _converse(self, stream: Stream) -> None:
        name, plan = self._site.name, await stream.greet(self._site.name)
        if not await self._guard.accept(plan, stream.rounds, stream.call.done):
            raise StreamEndedError
        if self._responder is None or plan != self._plan:
            self._plan, self._responder = plan, await self._prepare(self._site, plan)
        self._guard.join(plan)
        self._await_the_goodbye()
        await stream.ready()
        self._outage_began, self._next_reminder = None, 0.0
        events.emit("joined", f"{name} has joined {self._dialer.server}", client=name)
        while task := await stream.next_task(self._responder.d):
            self._guard.admit(task.head)
            reply = self._guard.release(await self._responder.respond(task))
            if task.head.kind == pb.FINAL:
                self._await_the_goodbye()
            await stream.write(reply.frames())
            del task, reply
        with storage.writing(self._site.state):
            (self._site.state / _UNCONFIRMED).unlink(missing_ok=True)
        if not self._has_model():
            events.warn("finished", f"the run ended while {name} was away, so it has no final model")
