"""A slow or unreliable link, as a TCP relay inside the worker. It needs neither root nor netem."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator

from steadfed_core.settings.link import LinkProfile
from steadfed_runtime.wire.options import Address

_PIECE_BYTES = 2**14
_PIECES_IN_FLIGHT = 1024
_SEND_AHEAD_SECONDS = 0.02  # absorbs the timer's coarseness


@contextlib.asynccontextmanager
async def shaped(server: Address, profile: LinkProfile) -> AsyncIterator[Address]:
    """A loopback address that leads to `server`. An outage stalls traffic, as a cut cable does."""
    relay = _Relay(server, profile)
    listener = await asyncio.start_server(relay.accept, "127.0.0.1", 0)
    try:
        yield Address(*listener.sockets[0].getsockname())
    finally:
        listener.close()
        for flow in relay.flows:
            flow.cancel()
        await asyncio.gather(*relay.flows, return_exceptions=True)


class _Relay:
    def __init__(self, server: Address, profile: LinkProfile) -> None:
        self.flows: set[asyncio.Task[None]] = set()
        self._server, self._profile = server, profile
        self._began: float | None = None

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.flows.add(flow := asyncio.create_task(self._connect(reader, writer)))
        flow.add_done_callback(self.flows.discard)

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            await self._wait_out_outages()
            far_reader, far_writer = await asyncio.open_connection(self._server.host, self._server.port)
            self._began = self._began or time.monotonic()
            with contextlib.closing(far_writer):
                await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))

    async def _wait_out_outages(self) -> None:
        while self._began is not None and self._profile.outages:
            if not (left := max(outage.remaining(time.monotonic() - self._began) for outage in self._profile.outages)):
                return
            await asyncio.sleep(left)

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_PIECES_IN_FLIGHT)
        sending = asyncio.create_task(self._send(source, flight))
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(sink):
            try:
                while True:
                    due, piece = await flight.get()
                    await asyncio.sleep(max(0.0, due - time.monotonic()))
                    await self._wait_out_outages()
                    if not piece:
                        return
                    sink.write(piece)
                    await sink.drain()
            finally:
                sending.cancel()

    async def _send(self, source: asyncio.StreamReader, flight: asyncio.Queue[tuple[float, bytes]]) -> None:
        """Gives each piece its time of arrival. An empty one marks the end."""
        profile, free_at = self._profile, 0.0
        while True:
            try:
                piece = await source.read(_PIECE_BYTES)
            except OSError:
                piece = b""
            busy = 8e-6 * len(piece) / profile.mbit_per_s if profile.mbit_per_s else 0.0
            free_at = max(free_at, time.monotonic()) + busy
            delay = max(0.0, profile.delay_ms + random.uniform(-profile.jitter_ms, profile.jitter_ms)) / 1000
            await flight.put((free_at + delay, piece))
            if not piece:
                return
            if (ahead := free_at - time.monotonic() - _SEND_AHEAD_SECONDS) > 0:
                await asyncio.sleep(ahead)
