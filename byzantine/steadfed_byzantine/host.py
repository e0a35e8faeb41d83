"""An adversary process. Its clients speak the same protocol as honest ones."""

import contextlib
from collections.abc import Sequence

import torch

from steadfed_byzantine.attacker import Attacker
from steadfed_byzantine.collusion.coalition import Coalition
from steadfed_byzantine.collusion.listener import TapListener
from steadfed_byzantine.collusion.observations import Observations
from steadfed_byzantine.protocol.attacker import ProtocolAttacker
from steadfed_byzantine.protocol.base import ProtocolAttack
from steadfed_runtime.process import ComputeThread
from steadfed_runtime.wire.framing import Reply, Task
from steadfed_runtime.wire.options import Address
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Update
from steadfed_worker.site import Disclosure, OwnCode, Site
from steadfed_worker.transport.connection import Responder
from steadfed_worker.transport.dialer import Dialling
from steadfed_worker.transport.host import Host
from steadfed_worker.transport.tap import Note

# Unless honest workers are tapped, nobody knows when the cohort is complete, so accomplices wait this long.
_HUDDLE_SECONDS = 0.05
_FAR_SECONDS = 0.25  # if some are in other processes


class AdversaryHost(Host):
    """`listen` is where it hears the tap; `taps` are the other adversary processes."""

    def __init__(
        self,
        device: torch.device,
        code: OwnCode,
        coalition: Coalition,
        taps: Sequence[Address] = (),
        listen: Address | None = None,
        *,
        hears_everyone: bool = True,
    ) -> None:
        super().__init__(device, code, taps, Disclosure())
        self._coalition, self._listen, self._hears_everyone = coalition, listen, hears_everyone
        self._listener = TapListener(coalition.observations)

    async def run(self, sites: Sequence[Site], dialling: Dialling) -> None:
        async with self._listener.listening(self._listen) if self._listen else contextlib.nullcontext():
            await super().run(sites, dialling)

    async def take_part(self, site: Site, dialling: Dialling) -> None:
        attack = self._coalition.strategies[site.name].attack
        if isinstance(attack, ProtocolAttack):
            await ProtocolAttacker(site, dialling, attack, self._code, self.post).run()
        else:
            await super().take_part(site, dialling)

    def post(self, note: Note) -> None:
        self._listener.post(note)
        super().post(note)

    def responder(self, site: Site, resources: SharedResources, thread: ComputeThread) -> Responder:
        attacker = Attacker(site, resources, self._coalition, threads=True)

        def work(task: Task) -> Reply | tuple[Update, Note]:
            update = attacker.work(task)
            return (update, attacker.note(update)) if isinstance(update, Update) else update

        async def respond(task: Task) -> Reply:
            result = await thread.run(lambda: work(task))
            if isinstance(result, Reply):
                return result
            update, note = result
            self.post(note)
            observations = await self._gather(task, resources.plan.deadline) if attacker.strategy.colludes else None
            return await thread.run(lambda: attacker.forge(update, observations))

        return Responder(resources.shared.d, respond)

    async def _gather(self, task: Task, deadline: float) -> Observations:
        if self._listen is not None and self._hears_everyone:
            return await self._listener.gather(task.head.round, task.head.cohort_size, deadline / 2)
        if self._listen is not None:
            return await self._listener.gather(task.head.round, task.head.cohort_size, min(_FAR_SECONDS, deadline / 2))
        count = len(self._coalition.strategies)
        return await self._listener.gather(task.head.round, count, min(_HUDDLE_SECONDS, deadline / 2))
