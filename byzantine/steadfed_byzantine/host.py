"""An adversary process. Its clients speak the same protocol as honest ones."""

import contextlib
from collections.abc import Sequence

import torch

from steadfed_byzantine.attacker import Attacker, Cabal
from steadfed_byzantine.board import Board
from steadfed_byzantine.intel import Intel
from steadfed_byzantine.rogue import Rogue
from steadfed_byzantine.settings import ProtocolAttack
from steadfed_core.runtime import ComputeThread
from steadfed_core.settings.plugin import Plugin
from steadfed_core.wire.framing import Reply, Task
from steadfed_core.wire.options import Address
from steadfed_worker.client import Update
from steadfed_worker.connection import Responder
from steadfed_worker.dialer import Dialling
from steadfed_worker.host import Host
from steadfed_worker.site import Disclosure, Site
from steadfed_worker.tap import Note
from steadfed_worker.workshop import Workshop

# Unless honest workers are tapped, nobody knows when the cohort is complete, so accomplices wait this long.
_HUDDLE_SECONDS = 0.05
_FAR_SECONDS = 0.25  # if some are in other processes


class AdversaryHost(Host):
    """`listen` is where it hears the tap; `taps` are the other adversary processes."""

    def __init__(
        self,
        device: torch.device,
        backbone: Plugin | None,
        cabal: Cabal,
        taps: Sequence[Address] = (),
        listen: Address | None = None,
        *,
        hears_everyone: bool = True,
    ) -> None:
        super().__init__(device, backbone, taps, Disclosure())
        self._cabal, self._listen, self._hears_everyone = cabal, listen, hears_everyone
        self._board = Board(cabal.intel)

    async def run(self, sites: Sequence[Site], dialling: Dialling) -> None:
        async with self._board.listening(self._listen) if self._listen else contextlib.nullcontext():
            await super().run(sites, dialling)

    async def take_part(self, site: Site, dialling: Dialling) -> None:
        attack = self._cabal.strategies[site.name].attack
        if isinstance(attack, ProtocolAttack):
            await Rogue(site, dialling, attack.kind, self._backbone, self.post).run()
        else:
            await super().take_part(site, dialling)

    def post(self, note: Note) -> None:
        self._board.post(note)
        super().post(note)

    def responder(self, site: Site, workshop: Workshop, thread: ComputeThread) -> Responder:
        attacker = Attacker(site, workshop, self._cabal)

        def work(task: Task) -> Reply | tuple[Update, Note]:
            update = attacker.work(task)
            return (update, attacker.note(update)) if isinstance(update, Update) else update

        async def respond(task: Task) -> Reply:
            result = await thread.run(lambda: work(task))
            if isinstance(result, Reply):
                return result
            update, note = result
            self.post(note)
            intel = await self._gather(task, workshop.plan.deadline) if attacker.strategy.colludes else None
            return await thread.run(lambda: attacker.forge(update, intel))

        return Responder(workshop.network.d, respond)

    async def _gather(self, task: Task, deadline: float) -> Intel:
        if self._listen is not None and self._hears_everyone:
            return await self._board.gather(task.head.round, task.head.cohort_size, deadline / 2)
        if self._listen is not None:
            return await self._board.gather(task.head.round, task.head.cohort_size, min(_FAR_SECONDS, deadline / 2))
        count = len(self._cabal.strategies)
        return await self._board.gather(task.head.round, count, min(_HUDDLE_SECONDS, deadline / 2))
