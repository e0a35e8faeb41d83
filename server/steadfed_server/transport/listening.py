"""A gRPC server that peers dial, with limits on what they can hold open without joining."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from steadfed_runtime.wire.options import Address, server_options
from steadfed_runtime.wire.streams import SESSION, Handlers, bind
from steadfed_server.transport.session import hello_seconds

FEDERATION = SESSION.split("/")[1]


class Listener:
    """It has its port from the start, and answers only while it is `serving`."""

    def __init__(
        self, address: Address, credentials: grpc.ServerCredentials | None, keepalive: float, roster: int
    ) -> None:
        most, seconds = 4 * roster + 1024, hello_seconds(roster)
        limits = [
            ("grpc.max_allowed_incoming_connections", most),
            ("grpc.max_concurrent_streams", 4),
            ("grpc.server_handshake_timeout_ms", round(1000 * seconds)),
            ("grpc.max_connection_idle_ms", round(1000 * seconds)),
            # By default gRPC cancels streams once 1,000 wait for the event loop, or one has waited 30 seconds.
            ("grpc.server.max_pending_requests", most),
            ("grpc.server.max_pending_requests_hard_limit", most + 2000),
            ("grpc.server_max_unrequested_time_in_server", round(3 * seconds)),
        ]
        self._server = grpc.aio.server(options=[*server_options(keepalive), *limits])
        self.address = bind(self._server, address, credentials)

    @contextlib.asynccontextmanager
    async def serving(self, services: Mapping[str, Handlers]) -> AsyncIterator[None]:
        """Those calls, by service and method, and the standard health service."""
        server, checks = self._server, health.aio.HealthServicer()
        for name, handlers in services.items():
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        await server.start()
        try:
            yield
        finally:
            await server.stop(0.2)
