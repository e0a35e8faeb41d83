"""The coordinator as a gRPC server."""

from dataclasses import dataclass

import grpc

from steadfed_core import events
from steadfed_core.errors import DivergedError
from steadfed_core.runtime import ComputeThread
from steadfed_core.wire.options import KEEPALIVE_SECONDS, Address, server_options
from steadfed_core.wire.streams import Handlers, bind
from steadfed_server.coordinator import Coordinator, Record
from steadfed_server.gate import Gate
from steadfed_server.hub import Hub
from steadfed_server.meter import SocketFinder
from steadfed_server.session import Sessions

_LAST_CALL_SECONDS = 5.0


@dataclass(frozen=True)
class ServerOptions:
    listen: Address
    wait: float = 60.0
    keepalive: float = KEEPALIVE_SECONDS


async def serve(coordinator: Coordinator, options: ServerOptions) -> Record:
    """Run the remaining rounds, and return the summary."""
    federation = coordinator.federation
    hub = Hub(federation.names, federation.cohort.deadline)
    server = grpc.aio.server(options=server_options(options.keepalive))
    address = bind(server, options.listen, None)
    sessions = Sessions(hub, Gate(federation.names), SocketFinder(address.port), coordinator.plan, coordinator.d)
    handlers: Handlers = {"Session": grpc.stream_stream_rpc_method_handler(sessions.serve)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("steadfed.Federation", handlers)])
    await server.start()
    try:
        events.emit("listening", f"listening on {address.dialable()}", address=str(address.dialable()))
        await _run_rounds(coordinator, hub, options.wait)
    finally:
        await server.stop(grace=0.2)
        hub.close()
    return coordinator.conclude(hub.take_traffic(), "tcp" if hub.exact else "messages")


async def _run_rounds(coordinator: Coordinator, hub: Hub, wait: float) -> None:
    if coordinator.finished:  # it stopped after its last round, perhaps before it could say so
        await hub.gather(_LAST_CALL_SECONDS, majority=False)
    else:
        await hub.gather(wait)
        events.emit("started", f"starting round {coordinator.progress.round + 1}", round=coordinator.progress.round)
    exchanges = coordinator.exchanges()
    try:
        with ComputeThread(coordinator.federation.threads) as compute:
            while (exchange := await compute.run(lambda: next(exchanges, None))) is not None:
                await hub.run(exchange)
    except DivergedError as error:
        # Any other failure can be resumed, so the workers are left to wait for that.
        await hub.say_goodbye(str(error))
        raise
    await hub.say_goodbye()
