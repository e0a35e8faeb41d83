"""A worker process: any number of clients, each with its own identity, connection and byte count."""

import asyncio
import contextlib
from collections.abc import Sequence

import torch

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Plan
from steadfed_runtime.process import ComputeThread
from steadfed_runtime.wire.framing import Reply, Task
from steadfed_runtime.wire.options import Address
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Update
from steadfed_worker.site import Disclosure, OwnCode, Site
from steadfed_worker.transport.connection import Connection, Responder
from steadfed_worker.transport.dialer import Dialling
from steadfed_worker.transport.tap import Note, Tap


class Host:
    """`taps` are the lab's listeners; `told` is what they learn of this host's clients."""

    def __init__(self, device: torch.device, code: OwnCode, taps: Sequence[Address], told: Disclosure) -> None:
        self._device, self._code = device, code
        self._taps = [Tap(address) for address in taps]
        self._told = told
        self._stack = contextlib.ExitStack()
        self._thread: ComputeThread | None = None
        self._resources: SharedResources | None = None

    async def run(self, sites: Sequence[Site], dialling: Dialling) -> None:
        taps = [asyncio.create_task(tap.run()) for tap in self._taps]
        clients = [asyncio.create_task(self.take_part(site, dialling)) for site in sites]
        with self._stack:
            try:
                await asyncio.gather(*clients)
            finally:
                for task in (*taps, *clients):
                    task.cancel()
                await asyncio.gather(*taps, *clients, return_exceptions=True)

    async def take_part(self, site: Site, dialling: Dialling) -> None:
        await Connection(site, dialling, self._prepare).run()

    async def _prepare(self, site: Site, plan: Plan) -> Responder:
        if self._thread is None:
            self._thread = self._stack.enter_context(ComputeThread(plan.threads))
        thread = self._thread

        def build() -> Responder:
            # Under consent there is one client, which must follow the plan that stands approved now.
            if self._resources is None or site.consent is not None:
                code = self._code if site.consent is None else self._code.with_approved(plan.model.backbone)
                self._resources = SharedResources(plan, self._device, code)
            if self._resources.plan.run_id != plan.run_id:
                raise InputError(f"the coordinator now leads another run. Restart {site.name} with a new --state.")
            return self.responder(site, self._resources, thread)

        return await thread.run(build)

    def responder(self, site: Site, resources: SharedResources, thread: ComputeThread) -> Responder:
        client = Client(site, resources)

        def work(task: Task) -> tuple[Reply, Note | None]:
            update = client.work(task)
            if not isinstance(update, Update):
                return update, None
            return update.reply(), Note.of(update, client, self._told, attacker=False)

        async def respond(task: Task) -> Reply:
            reply, note = await thread.run(lambda: work(task))
            if note is not None:
                self.post(note)
            return reply

        return Responder(resources.shared.d, respond)

    def post(self, note: Note) -> None:
        for tap in self._taps:
            tap.post(note)
