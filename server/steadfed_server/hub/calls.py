"""The calls of proto/hub.proto, and the routing of sessions to their studies. Every caller is hostile until checked."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TypeVar, cast

import grpc
from cryptography import x509
from google.protobuf.message import DecodeError, Message

from steadfed_core.errors import InputError, RunError
from steadfed_runtime import events, identity
from steadfed_runtime.terminal import printable
from steadfed_runtime.wire import hub_pb2
from steadfed_runtime.wire.streams import HUB, STREAM_ERRORS, STUDY, Context, Handlers
from steadfed_server.hub import invitations
from steadfed_server.hub.allowance import Allowance
from steadfed_server.hub.decisions import STANCES, Stance
from steadfed_server.hub.hub import Hub
from steadfed_server.hub.study import Study
from steadfed_server.transport.gate import RefusedError
from steadfed_server.transport.listening import FEDERATION

M = TypeVar("M", bound=Message)

GUESSES, SECONDS_PER_GUESS = 5, 12.0  # refused tokens from one address
_CALLS, _SECONDS_PER_CALL = 200, 0.05  # of one site
_MAX_REASON = 300

_Code = grpc.StatusCode


class Calls:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._guesses, self._calls = Allowance(GUESSES, SECONDS_PER_GUESS), Allowance(_CALLS, _SECONDS_PER_CALL)

    def services(self) -> dict[str, Handlers]:
        own: Handlers = {
            "Enrol": _unary(hub_pb2.Application, self._enrol),
            "Attend": grpc.unary_stream_rpc_method_handler(self._attend),
            "Fetch": _unary(hub_pb2.Item, self._fetch),
            "Tell": _unary(hub_pb2.Decision, self._tell),
            "Answer": _unary(hub_pb2.Description, self._answer),
        }
        return {HUB: own, FEDERATION: {"Session": grpc.stream_stream_rpc_method_handler(self._session)}}

    def _enrol(self, application: hub_pb2.Application, context: Context) -> hub_pb2.Membership:
        hub, address = self._hub, context.peer().rpartition(":")[0]
        if self._guesses.is_spent(address):
            raise RefusedError(_Code.RESOURCE_EXHAUSTED, "too many wrong tokens have come from this address")
        try:
            certificate = invitations.redeem(hub.folder, application.secret, application.request, hub.members.days)
        except RefusedError as refusal:
            self._guesses.spend(address)
            events.warn("refused", f"refused a token from {address}: {str(refusal).partition('. ')[0]}")
            raise
        hub.members.reread()
        site = identity.site_of(certificate)
        events.emit("enrolled", f"{site} has enrolled, from {address}", client=site)
        return hub_pb2.Membership(certificate=identity.pem(certificate))

    def _caller(self, context: Context) -> tuple[str, x509.Certificate]:
        site, certificate = self._hub.members.identify(context)
        if self._calls.is_spent(site):
            raise RefusedError(_Code.RESOURCE_EXHAUSTED, "too many calls; try again later")
        self._calls.spend(site)
        return site, certificate

    async def _attend(self, _request: bytes, context: Context) -> None:
        async with _refusing(context):
            site, certificate = self._caller(context)
            with self._hub.attended_by(site, certificate) as attendance, contextlib.suppress(*STREAM_ERRORS):
                sent = None
                while attendance.refusal is None:
                    attendance.news.clear()
                    if (agenda := self._hub.agenda(site)) != sent:
                        await context.write((sent := agenda).SerializeToString())
                    await attendance.news.wait()
                raise attendance.refusal

    def _study(self, name: str, revision: int, site: str) -> Study:
        study = self._hub.studies.get(name)
        if study is None or site not in study.invited or study.submission.revision != revision or study.offer is None:
            raise RefusedError(_Code.NOT_FOUND, "no such study is on offer")
        return study

    def _fetch(self, item: hub_pb2.Item, context: Context) -> hub_pb2.Offer:
        study = self._study(item.study, item.revision, self._caller(context)[0])
        return hub_pb2.Offer(revision=item.revision, content=study.offer)

    def _tell(self, decision: hub_pb2.Decision, context: Context) -> hub_pb2.Nothing:
        site, _ = self._caller(context)
        if decision.stance not in STANCES:
            raise RefusedError(_Code.INVALID_ARGUMENT, "there is no such stance")
        reason = printable(decision.reason[:_MAX_REASON])
        self._study(decision.study, decision.revision, site).hear(site, cast(Stance, decision.stance), reason)
        return hub_pb2.Nothing()

    def _answer(self, description: hub_pb2.Description, context: Context) -> hub_pb2.Nothing:
        site, _ = self._caller(context)
        if (question := self._hub.questions.get(description.id)) is None or not question.awaits(site):
            raise RefusedError(_Code.NOT_FOUND, "no such question is open")
        question.answer(site, description.content)
        return hub_pb2.Nothing()

    async def _session(self, requests: AsyncIterator[bytes], context: Context) -> None:
        async with _refusing(context):
            site, _ = self._hub.members.identify(context)
            if (name := dict(context.invocation_metadata() or ()).get(STUDY)) is None:
                raise RefusedError(_Code.FAILED_PRECONDITION, "it is a hub. Take part with `steadfed join`")
            study = self._hub.studies.get(str(name))
            if study is None or study.service is None or not study.calls(site):
                raise RefusedError(_Code.UNAVAILABLE, "the study is not being trained with this site")
            service = study.service
        with events.about(study=study.name):
            await service.sessions.serve(requests, context)


@contextlib.asynccontextmanager
async def _refusing(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except RefusedError as refusal:
        await context.abort(refusal.code, str(refusal))
    except DecodeError:
        await context.abort(_Code.INVALID_ARGUMENT, "the request could not be decoded")
    except (InputError, RunError, OSError) as error:
        events.warn("trouble", str(error))
        await context.abort(_Code.UNAVAILABLE, "the hub cannot use its folder; its log says why")


def _unary(kind: type[M], answer: Callable[[M, Context], Message]) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def handle(raw: bytes, context: Context) -> bytes:
        async with _refusing(context):
            return answer(kind.FromString(raw), context).SerializeToString()

    return grpc.unary_unary_rpc_method_handler(handle)
