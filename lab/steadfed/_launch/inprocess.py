"""The `inprocess` transport: the same coordinator, clients and payloads, with no sockets or deadlines."""

import copy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from steadfed._experiment.setup import Setup
from steadfed_byzantine.attacker import Attacker
from steadfed_byzantine.collusion.coalition import Coalition
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.variant import blaming
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device, limited_threads
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task, message_bytes
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.rounds.exchange import Exchange, Updates
from steadfed_server.store.progress import add_traffic
from steadfed_server.store.results import Record
from steadfed_server.store.run_folder import RunFolder
from steadfed_worker.consent.ledger import Ledger
from steadfed_worker.learning import batching, lockstep
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Update
from steadfed_worker.site import Site
from steadfed_worker.transport.tap import Note


def launch(setup: Setup, out: Path, scratch: Path, device: str) -> None:
    federation = setup.federation
    with RunFolder(out, federation) as folder, limited_threads(federation.threads), blaming(federation.plugins):
        coordinator = Coordinator(
            setup.federation, folder, choose_device(device), durable=False, resumable=setup.resumable
        )
        sites = _Sites(setup, SharedResources(coordinator.plan, choose_device(device), setup.code))
        for site in setup.write_sites(scratch, out):
            sites.add(site, coordinator.plan)
        ends_early = False

        def tell(record: Record, evaluation: Record | None) -> None:
            nonlocal ends_early
            if setup.on_round is not None and setup.on_round(copy.deepcopy(record | {"evaluation": evaluation})):
                ends_early = True

        coordinator.on_round = tell
        for exchange in coordinator.exchanges():
            if ends_early:
                break
            sites.complete(exchange)
        if not coordinator.finished:  # it resumes from its checkpoint, as a run that has one round left
            shorter = federation.model_copy(update={"rounds": coordinator.progress.round + 1})
            plan, coordinator = coordinator.plan, Coordinator(shorter, folder, choose_device(device), durable=False)
            coordinator.plan, coordinator.on_round = plan, tell
            for exchange in coordinator.exchanges():
                sites.complete(exchange)
        coordinator.conclude({}, "messages")


class _Sites:
    """All clients and attackers."""

    def __init__(self, setup: Setup, resources: SharedResources) -> None:
        self._resources, self._coalition = resources, Coalition(setup.strategies, setup.federation)
        self._told, self._at_once = setup.told, setup.experiment.batch_clients
        self._clients: dict[str, Client] = {}
        self._attackers: dict[str, Attacker] = {}
        self._ledgers: dict[str, Ledger] = {}
        self._postponing: set[str] = set()  # they share a backlog, which must be worked off in order
        if self._at_once > 1 and (reason := batching.obstacle(resources.plan)):
            events.warn("note", f"batch_clients has no effect with {reason}")
            self._at_once = 1

    def add(self, site: Site, plan: Plan) -> None:
        if site.name in self._coalition.strategies:
            attacker = self._attackers[site.name] = Attacker(site, self._resources, self._coalition)
            if attacker.client.backlog is not None:
                self._postponing.add(site.name)
        else:
            self._clients[site.name] = Client(site, self._resources)
        self._ledgers[site.name] = Ledger.of(site, "this process")
        self._ledgers[site.name].joining(plan)

    def complete(self, exchange: Exchange) -> None:
        observations, plotting = self._coalition.observations, {}
        for name, answer in self._answers(exchange):
            if isinstance(answer, Reply):
                self._send(exchange, name, answer)
            elif name in self._attackers:
                observations.post(self._attackers[name].note(answer))
                plotting[name] = answer
            else:
                if self._attackers:
                    observations.post(Note.of(answer, self._clients[name], self._told, attacker=False))
                self._send(exchange, name, answer.reply())
        for name, update in plotting.items():
            self._send(exchange, name, self._attackers[name].forge(update, observations))

    def _answers(self, exchange: Exchange) -> Iterator[tuple[str, Update | Reply]]:
        """In the cohort's order."""
        at_once = self._at_once if isinstance(exchange, Updates) else 1
        for start in range(0, len(exchange.cohort), at_once):
            names = exchange.cohort[start : start + at_once]
            together = [name for name in names if at_once > 1 and name not in self._postponing]
            works = [partial(self._ask, exchange, name) for name in together]
            ready = dict(zip(together, lockstep.in_step(works, batching.gradients), strict=True))
            for name in names:
                yield name, ready.pop(name) if name in ready else self._ask(exchange, name)

    def _ask(self, exchange: Exchange, name: str) -> Update | Reply:
        task = exchange.task(name)
        add_traffic(exchange.traffic, {name: (0, _size(task))})
        answer = (self._attackers.get(name) or self._clients[name]).work(task)
        if isinstance(answer, Reply) and exchange.grant_resend(name, answer.head):
            add_traffic(exchange.traffic, {name: (_size(answer), 0)})
            return self._ask(exchange, name)
        return answer

    def _send(self, exchange: Exchange, name: str, reply: Reply) -> None:
        self._ledgers[name].reply(reply)
        add_traffic(exchange.traffic, {name: (_size(reply), 0)})
        exchange.deliver(name, reply)


def _size(message: Task | Reply) -> int:
    if isinstance(message, Task):
        return message_bytes(pb.Down(task=message.head), message.head.size)
    return message_bytes(pb.Up(reply=message.head), len(message.payload))
