"""The coordinator as a gRPC server."""

import contextlib
from dataclasses import dataclass

import grpc

from steadfed_runtime import events, web
from steadfed_runtime.wire.options import Address
from steadfed_runtime.wire.streams import Handlers
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.store.results import Record
from steadfed_server.transport.listening import FEDERATION, Listener
from steadfed_server.transport.service import Service
from steadfed_server.transport.trust import Trust


@dataclass(frozen=True)
class ServerOptions:
    listen: Address
    wait: float
    keepalive: float
    trust: Trust | None
    status: Address | None
    pauses: bool = True


async def serve(coordinator: Coordinator, options: ServerOptions) -> Record:
    """Run the remaining rounds, and return the summary."""
    federation, trust = coordinator.federation, options.trust
    credentials = None if trust is None else trust.credentials()
    listener = Listener(options.listen, credentials, options.keepalive, len(federation.names))
    address = listener.address
    service = Service(coordinator, trust, address.port, pauses=options.pauses)
    handlers: Handlers = {"Session": grpc.stream_stream_rpc_method_handler(service.sessions.serve)}
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(service.close)
        await stack.enter_async_context(listener.serving({FEDERATION: handlers}))
        if options.status is not None:
            bound = await stack.enter_async_context(web.serving(options.status, service.status.pages()))
            url = f"http://{bound.dialable()}/"
            events.emit("status", f"status page: {url}", url=url)
        dial = Address(trust.hosts[0], address.port) if trust and address.is_wildcard else address.dialable()
        how = "with mutual TLS" if trust else "without TLS"
        events.emit("listening", f"listening {how}; workers dial --server {dial}", address=str(dial))
        await service.run(options.wait)
    return service.conclude()
