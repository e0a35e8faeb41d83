"""The coordinator as a gRPC server."""

import asyncio
import contextlib
import gc
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from steadfed_core.errors import DivergedError
from steadfed_runtime import events, web
from steadfed_runtime.process import ComputeThread
from steadfed_runtime.wire.options import Address, server_options
from steadfed_runtime.wire.streams import Handlers, bind
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.status import Status
from steadfed_server.store.results import Record
from steadfed_server.transport.connections import Connections
from steadfed_server.transport.gate import Gate, RefusedError
from steadfed_server.transport.meter import SocketFinder
from steadfed_server.transport.session import HELLO_SECONDS, Sessions
from steadfed_server.transport.trust import Trust

_SERVICE = "steadfed.Federation"
_LAST_CALL_SECONDS = 10.0
_RECHECK_SECONDS = 0.5


@dataclass(frozen=True)
class ServerOptions:
    listen: Address
    wait: float
    keepalive: float
    trust: Trust | None
    status: Address | None


def _limits(roster: int) -> list[tuple[str, int | str]]:
    """What peers can hold open without joining."""
    return [
        ("grpc.max_allowed_incoming_connections", 4 * roster + 1024),
        ("grpc.max_concurrent_streams", 4),
        ("grpc.server_handshake_timeout_ms", round(1000 * HELLO_SECONDS)),
        ("grpc.max_connection_idle_ms", round(1000 * HELLO_SECONDS)),
    ]


async def serve(coordinator: Coordinator, options: ServerOptions) -> Record:
    """Run the remaining rounds, and return the summary."""
    federation, trust = coordinator.federation, options.trust
    connections, gate = Connections(federation.names, federation.cohort.deadline), Gate(federation.names, trust)
    server = grpc.aio.server(options=[*server_options(options.keepalive), *_limits(len(federation.names))])
    address = bind(server, options.listen, trust.credentials() if trust else None)
    sessions = Sessions(connections, gate, SocketFinder(address.port), coordinator.plan, coordinator.d)
    handlers: Handlers = {"Session": grpc.stream_stream_rpc_method_handler(sessions.serve)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, handlers)])
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(connections.close)
        await server.start()
        stack.push_async_callback(server.stop, 0.2)
        if options.status is not None:
            await _show_status(coordinator, connections, options.status, stack)
        if trust is not None:
            stack.callback(asyncio.create_task(_expel_the_revoked(trust, gate, connections)).cancel)
        dial = Address(trust.hosts[0], address.port) if trust and address.is_wildcard else address.dialable()
        how = "with mutual TLS" if trust else "without TLS"
        events.emit("listening", f"listening {how}; workers dial --server {dial}", address=str(dial))
        await _run_rounds(coordinator, connections, options.wait)
    return coordinator.conclude(connections.take_traffic(), "tcp" if connections.exact else "messages")


async def _show_status(
    coordinator: Coordinator, connections: Connections, address: Address, stack: contextlib.AsyncExitStack
) -> None:
    status, loop = Status(coordinator, connections), asyncio.get_running_loop()
    coordinator.on_round = lambda record, evaluation: loop.call_soon_threadsafe(status.observe, record, evaluation)
    bound = await stack.enter_async_context(web.serving(address, status.pages()))
    url = f"http://{bound.dialable()}/"
    events.emit("status", f"status page: {url}", url=url)


async def _expel_the_revoked(trust: Trust, gate: Gate, connections: Connections) -> None:
    while True:
        await asyncio.sleep(_RECHECK_SECONDS)
        trust.refresh()
        for link in list(connections.links.values()):
            try:
                gate.recheck(link.certificate)
            except RefusedError as refusal:
                connections.expel(link, refusal.code, str(refusal))


async def _run_rounds(coordinator: Coordinator, connections: Connections, wait: float) -> None:
    if coordinator.finished:  # it stopped after its last round, perhaps before it could say so
        await connections.gather(_LAST_CALL_SECONDS, majority=False)
    else:
        await connections.gather(wait)
        events.emit("started", f"starting round {coordinator.progress.round + 1}", round=coordinator.progress.round)
    gc.freeze()  # or every full collection would walk torch's and all idle streams' objects
    exchanges = coordinator.exchanges()
    try:
        with ComputeThread(coordinator.federation.threads) as compute:
            while (exchange := await compute.run(lambda: next(exchanges, None))) is not None:
                await connections.run(exchange)
    except DivergedError as error:
        # Any other failure can be resumed, so the workers are left to wait for that.
        await connections.say_goodbye(str(error))
        raise
    await connections.say_goodbye()
