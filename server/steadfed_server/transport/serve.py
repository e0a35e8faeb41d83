"""The coordinator as a gRPC server."""

import contextlib
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from steadfed_runtime import events, web
from steadfed_runtime.wire.options import Address, server_options
from steadfed_runtime.wire.streams import Handlers, bind
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.store.results import Record
from steadfed_server.transport.service import Service
from steadfed_server.transport.session import HELLO_SECONDS
from steadfed_server.transport.trust import Trust

_SERVICE = "steadfed.Federation"


@dataclass(frozen=True)
class ServerOptions:
    listen: Address
    wait: float
    keepalive: float
    trust: Trust | None
    status: Address | None
    pauses: bool = True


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
    server = grpc.aio.server(options=[*server_options(options.keepalive), *_limits(len(federation.names))])
    address = bind(server, options.listen, trust.credentials() if trust else None)
    service = Service(coordinator, trust, address.port, pauses=options.pauses)
    handlers: Handlers = {"Session": grpc.stream_stream_rpc_method_handler(service.sessions.serve)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, handlers)])
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(service.close)
        await server.start()
        stack.push_async_callback(server.stop, 0.2)
        if options.status is not None:
            bound = await stack.enter_async_context(web.serving(options.status, service.status.pages()))
            url = f"http://{bound.dialable()}/"
            events.emit("status", f"status page: {url}", url=url)
        dial = Address(trust.hosts[0], address.port) if trust and address.is_wildcard else address.dialable()
        how = "with mutual TLS" if trust else "without TLS"
        events.emit("listening", f"listening {how}; workers dial --server {dial}", address=str(dial))
        await service.run(options.wait)
    return service.conclude()
