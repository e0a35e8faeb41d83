"""The hub as a gRPC server: enrolment, agendas and every study's rounds share its one port."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from steadfed_runtime import events, web
from steadfed_runtime.wire.options import Address
from steadfed_server.hub.calls import Calls
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.hub import Hub
from steadfed_server.hub.members import Members
from steadfed_server.transport.listening import Listener

_ROOM_FOR_SITES = 1000  # it only sizes the limit on connections


@dataclass(frozen=True)
class HubOptions:
    listen: Address
    status: Address | None
    days: float  # for which a certificate is valid
    keepalive: float
    device: torch.device


async def serve(folder: HubFolder, options: HubOptions, write_report: Callable[[Path], None]) -> None:
    """Until it is cancelled."""
    members = Members(folder.authority, options.days)
    hub = Hub(folder, members, options.listen.port, options.device, write_report)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(hub.close)
        await hub.look()  # or the first agendas would lack the studies
        listener = Listener(options.listen, members.credentials_for_guests_too(), options.keepalive, _ROOM_FOR_SITES)
        await stack.enter_async_context(listener.serving(Calls(hub).services()))
        if options.status is not None:
            bound = await stack.enter_async_context(web.serving(options.status, hub.pages))
            events.emit("status", f"status page: {(url := f'http://{bound.dialable()}/')}", url=url)
        events.emit("listening", f"the hub is up; sites dial {folder.address}", address=str(folder.address))
        await hub.run()
