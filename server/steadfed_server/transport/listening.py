"""A gRPC server that peers dial, with limits on what they can hold open without joining."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from steadfed_runtime.wire.options import Address, server_options
from steadfed_runtime.wire.streams import SESSION, Handlers, bind
from steadfed_server.transport.session import HELLO_SECONDS

FEDERATION = SESSION.split("/")[1]


class Listener:
    """It has its port from the start, and answers only while it is `serving`."""

    def __init__(
        self, address: Address, credentials: grpc.ServerCredentials | None, keepalive: float, roster: int
    ) -> None:
        limits = [
            ("grpc.max_allowed_incoming_connections", 4 * roster + 1024),
            ("grpc.max_concurrent_streams", 4),
            ("grpc.server_handshake_timeout_ms", round(1000 * HELLO_SECONDS)),
            ("grpc.max_connection_idle_ms", round(1000 * HELLO_SECONDS)),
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
