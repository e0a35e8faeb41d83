"""A site's connection to its hub, for the calls of proto/hub.proto."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Iterator
from typing import Self

import grpc
from google.protobuf.message import Message

from steadfed_core.errors import InputError, RunError, listing
from steadfed_runtime import events, identity
from steadfed_runtime.terminal import literal
from steadfed_runtime.wire import hub_pb2
from steadfed_runtime.wire.options import Address, client_options
from steadfed_runtime.wire.proxy import connect, raise_if_login_refused, with_route
from steadfed_runtime.wire.streams import HUB
from steadfed_worker.transport.diagnosis import certificate_on, inspection_hint
from steadfed_worker.transport.dialer import secure_channel

_MAX_MESSAGE_BYTES = 2**26  # an offer holds a plan
_CALL_SECONDS = 120.0
_MAX_PAUSE_SECONDS = 2.0
_REMINDER_SECONDS = 30.0

_Code = grpc.StatusCode


class Line:
    """Its calls raise AioRpcError."""

    def __init__(self, hub: Address, bundle: identity.Bundle, keepalive: float) -> None:
        options = dict(client_options(hub, keepalive)) | {"grpc.max_receive_message_length": _MAX_MESSAGE_BYTES}
        self._channel = secure_channel(hub, bundle, list(options.items()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def _call(self, method: str, request: Message) -> bytes:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(f"/{HUB}/{method}")
        return await call(request.SerializeToString(), timeout=_CALL_SECONDS)

    async def enrol(self, secret: bytes, request: bytes) -> bytes:
        application = hub_pb2.Application(secret=secret, request=request)
        return hub_pb2.Membership.FromString(await self._call("Enrol", application)).certificate

    async def agendas(self) -> AsyncIterator[hub_pb2.Agenda]:
        call: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(f"/{HUB}/Attend")
        async for raw in call(b""):
            yield hub_pb2.Agenda.FromString(raw)

    async def fetch(self, item: hub_pb2.Item) -> bytes:
        return hub_pb2.Offer.FromString(await self._call("Fetch", item)).content

    async def tell(self, item: hub_pb2.Item, stance: str, reason: str) -> None:
        decision = hub_pb2.Decision(study=item.study, revision=item.revision, stance=stance, reason=reason)
        await self._call("Tell", decision)

    async def answer(self, question: hub_pb2.Question, content: bytes) -> None:
        await self._call("Answer", hub_pb2.Description(id=question.id, content=content))


@contextlib.contextmanager
def unless_outdated() -> Iterator[None]:
    """For a call about something that has just left the agenda."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        if error.code() != _Code.NOT_FOUND:
            raise


def details_of(error: grpc.aio.AioRpcError) -> str:
    return literal((error.details() or "").rpartition("last error: ")[2].strip()[:300]) or error.code().name


def raise_if_final(error: grpc.aio.AioRpcError, hub: Address, site: str) -> None:
    """If trying again cannot help."""
    raise_if_login_refused(hub, details_of(error))
    if error.code() == _Code.PERMISSION_DENIED:
        raise InputError(f"the hub at {hub} refused {site}: {details_of(error)}.")
    if error.code() == _Code.UNIMPLEMENTED:
        raise InputError(f"{hub} is not a steadfed hub. For `steadfed server`, use `steadfed worker`.")
    if error.code() == _Code.ABORTED:
        raise RunError(f"{details_of(error)}. A site has one vote, so run one `steadfed join` for it.")


def mismatch(hub: Address, bundle: identity.Bundle) -> str | None:
    """Why whatever answers at that address is not trusted. gRPC reports that as an outage. It blocks."""
    try:
        with connect(hub, 3) as connection:
            presented = certificate_on(connection)
    except (OSError, UnicodeError):
        return None
    if presented is None:
        return None
    if not identity.issued_by(presented, bundle.authority):
        return f"it is not the hub that made the token: its certificate is from another authority{inspection_hint(hub)}"
    if reason := identity.invalid_now(presented):
        return f"its certificate {reason}"
    if hub.host.lower() not in (hosts := identity.hosts_of(presented)):
        return f"its certificate is only for {listing(hosts, 20)}. Its operator adds a name with `hub serve --host`"
    return None


class Outage:
    """Paces the attempts to reach a hub, and says now and then why they fail."""

    def __init__(self, hub: Address, site: str) -> None:
        self._hub, self._site = hub, site
        self.end()

    def end(self) -> None:
        self._began: float | None = None
        self._next_reminder = 0.0

    @property
    def reminder_is_due(self) -> bool:
        return time.monotonic() >= self._next_reminder

    async def pause(self, why: str) -> None:
        now = time.monotonic()
        self._began = self._began or now
        if self.reminder_is_due:
            self._next_reminder = now + _REMINDER_SECONDS
            why = with_route(self._hub, why)
            events.emit("waiting", f"{self._site} is waiting for the hub at {self._hub} ({why})", client=self._site)
        await asyncio.sleep(min(0.1 + (now - self._began) / 5, _MAX_PAUSE_SECONDS) * random.uniform(0.5, 1))
