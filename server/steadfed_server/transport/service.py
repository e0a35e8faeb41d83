"""One run on the network: who may join it, their streams, and the loop that drives its rounds. It binds no socket."""

import asyncio
import gc
import math
import time
from collections.abc import Iterable

from steadfed_core.errors import DivergedError
from steadfed_core.settings.base import SettingError
from steadfed_runtime import events
from steadfed_runtime.process import ComputeThread
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.status import Status
from steadfed_server.store.results import Record
from steadfed_server.transport.connections import Connections, Link
from steadfed_server.transport.gate import Gate, RefusedError
from steadfed_server.transport.meter import SocketFinder
from steadfed_server.transport.session import Sessions
from steadfed_server.transport.trust import Trust

_LAST_CALL_SECONDS = 10.0
_RECHECK_SECONDS = 0.5


class Service:
    """It lives on the event loop. `sessions.serve` handles the streams that reach `port`.

    Without `pauses`, a round that lacks its quorum always fails, even if most of the roster is away.
    """

    def __init__(self, coordinator: Coordinator, trust: Trust | None, port: int, *, pauses: bool = True) -> None:
        federation, loop = coordinator.federation, asyncio.get_running_loop()
        self.coordinator, self._trust = coordinator, trust
        self.connections = Connections(
            federation.names, federation.cohort.deadline, slow_factor=federation.cohort.slow_factor, pauses=pauses
        )
        self.gate = Gate(federation.names, trust)
        self.sessions = Sessions(
            self.connections, self.gate, SocketFinder(port), coordinator.plan, coordinator.d, federation.rounds
        )
        self.status = Status(coordinator, self.connections)
        coordinator.on_round = lambda *news: loop.call_soon_threadsafe(self.status.observe, *news)
        self._sound = asyncio.Event()
        self._sound.set()

    @property
    def paused(self) -> str | None:
        """Why the run is not moving, if it is paused."""
        return self.connections.paused

    def set_roster(self, names: Iterable[str]) -> None:
        """The run goes on among `names` from its next round; or pauses, while the defence would not hold among them."""
        if (wanted := sorted(set(names))) == sorted(self.connections.names):
            return
        self.gate.set_roster(wanted)
        self.connections.set_roster(wanted)
        if self.coordinator.finished:
            return
        try:
            self.coordinator.set_roster(wanted)
        except SettingError as error:
            self._sound.clear()
            self.connections.pause(f"with {len(wanted)} on the roster, {str(error).splitlines()[0].rstrip('.')}")
        else:
            self.connections.unpause()
            self._sound.set()

    async def run(self, wait: float) -> None:
        """The remaining rounds. Once most clients are here, the rest get `wait` seconds."""
        watch = asyncio.create_task(self._expel_the_revoked())
        try:
            if self.coordinator.finished:  # it stopped after its last round, perhaps before it could say so
                await self.connections.gather(_LAST_CALL_SECONDS, majority=False)
            else:
                await self._run_rounds(wait)
            await self.connections.say_goodbye()
        except DivergedError as error:
            # Any other failure can be resumed, so the workers are left to wait for that.
            await self.connections.say_goodbye(str(error))
            raise
        finally:
            watch.cancel()

    async def _run_rounds(self, wait: float) -> None:
        coordinator = self.coordinator
        gc.freeze()  # or every full collection would walk torch's objects
        await self.connections.gather(wait)
        await self._until_sound(wait)
        events.emit("started", f"starting round {coordinator.progress.round + 1}", round=coordinator.progress.round)
        gc.freeze()  # and all idle streams'
        exchanges = coordinator.exchanges()
        with ComputeThread(coordinator.federation.threads) as compute:
            while (exchange := await compute.run(lambda: next(exchanges, None))) is not None:
                # One that was made for another roster is left unanswered, and the coordinator makes it again.
                if self._sound.is_set() and not coordinator.roster_changed:
                    await self.connections.run(exchange)
                if exchange.is_short:
                    await self._until_sound(wait)

    async def _until_sound(self, wait: float) -> None:
        while not self._sound.is_set():
            await self._sound.wait()
            await self.connections.gather(wait)

    async def _expel_the_revoked(self) -> None:
        """A stream is checked again only once a certificate has been revoked, or may have expired."""
        checked, revocations, valid_until = set[Link](), 0, math.inf
        while self._trust is not None:
            await asyncio.sleep(_RECHECK_SECONDS)
            self._trust.refresh()
            if revocations != self._trust.revocations or time.time() > valid_until:
                checked, revocations, valid_until = set(), self._trust.revocations, math.inf
            links = set(self.connections.links.values())
            for link in links - checked:
                try:
                    self.gate.recheck(link.certificate)
                except RefusedError as refusal:
                    self.connections.expel(link, refusal.code, str(refusal))
                if link.certificate is not None:
                    valid_until = min(valid_until, link.certificate.not_valid_after_utc.timestamp())
            checked = links

    def close(self) -> None:
        self.connections.close()

    def conclude(self) -> Record:
        """Writes the results, and returns the summary. Call it after `close`, which counts the last bytes."""
        connections = self.connections
        return self.coordinator.conclude(connections.take_traffic(), "tcp" if connections.exact else "messages")
