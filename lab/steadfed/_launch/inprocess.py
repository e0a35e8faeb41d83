"""The `inprocess` transport: the same coordinator, clients and payloads, with no sockets or deadlines."""

import copy
from collections.abc import Mapping
from pathlib import Path

from steadfed._experiment.setup import Setup
from steadfed_byzantine.attacker import Attacker
from steadfed_byzantine.collusion.coalition import Coalition
from steadfed_core.settings.variant import blaming
from steadfed_runtime.devices import choose_device, limited_threads
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task, message_bytes
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.rounds.exchange import Exchange
from steadfed_server.store.progress import add_traffic
from steadfed_server.store.results import Record
from steadfed_server.store.run_folder import RunFolder
from steadfed_worker.consent.ledger import Ledger
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Update
from steadfed_worker.site import Disclosure
from steadfed_worker.transport.tap import Note


def launch(setup: Setup, out: Path, scratch: Path, device: str) -> None:
    federation = setup.federation
    with RunFolder(out, federation) as folder, limited_threads(federation.threads), blaming(federation.plugins):
        coordinator = Coordinator(
            setup.federation, folder, choose_device(device), durable=False, resumable=setup.resumable
        )
        resources = SharedResources(coordinator.plan, choose_device(device), setup.code)
        clients, attackers, coalition = {}, {}, Coalition(setup.strategies, setup.federation)
        ledgers: dict[str, Ledger] = {}
        for site in setup.write_sites(scratch, out):
            if site.name in setup.strategies:
                attackers[site.name] = Attacker(site, resources, coalition)
            else:
                clients[site.name] = Client(site, resources)
            ledgers[site.name] = Ledger.of(site, "this process")
            ledgers[site.name].joining(coordinator.plan)
        ends_early = False

        def tell(record: Record, evaluation: Record | None) -> None:
            nonlocal ends_early
            if setup.on_round is not None and setup.on_round(copy.deepcopy(record | {"evaluation": evaluation})):
                ends_early = True

        coordinator.on_round = tell
        for exchange in coordinator.exchanges():
            if ends_early:
                break
            _complete(exchange, clients, attackers, coalition, setup.told, ledgers)
        if not coordinator.finished:  # it resumes from its checkpoint, as a run that has one round left
            shorter = federation.model_copy(update={"rounds": coordinator.progress.round + 1})
            plan, coordinator = coordinator.plan, Coordinator(shorter, folder, choose_device(device), durable=False)
            coordinator.plan, coordinator.on_round = plan, tell
            for exchange in coordinator.exchanges():
                _complete(exchange, clients, attackers, coalition, setup.told, ledgers)
        coordinator.conclude({}, "messages")


def _complete(
    exchange: Exchange,
    clients: Mapping[str, Client],
    attackers: Mapping[str, Attacker],
    coalition: Coalition,
    told: Disclosure,
    ledgers: Mapping[str, Ledger],
) -> None:
    def ask(name: str) -> Update | Reply:
        task = exchange.task(name)
        add_traffic(exchange.traffic, {name: (0, _size(task))})
        answer = attackers[name].work(task) if name in attackers else clients[name].work(task)
        if isinstance(answer, Reply) and exchange.grant_resend(name, answer.head):
            add_traffic(exchange.traffic, {name: (_size(answer), 0)})
            return ask(name)
        return answer

    def send(name: str, reply: Reply) -> None:
        ledgers[name].reply(reply)
        add_traffic(exchange.traffic, {name: (_size(reply), 0)})
        exchange.deliver(name, reply)

    plotting = {}
    for name in exchange.cohort:
        answer = ask(name)
        if isinstance(answer, Reply):
            send(name, answer)
        elif name in attackers:
            coalition.observations.post(attackers[name].note(answer))
            plotting[name] = answer
        else:
            if attackers:
                coalition.observations.post(Note.of(answer, clients[name], told, attacker=False))
            send(name, answer.reply())
    for name, update in plotting.items():
        send(name, attackers[name].forge(update, coalition.observations))


def _size(message: Task | Reply) -> int:
    if isinstance(message, Task):
        return message_bytes(pb.Down(task=message.head), message.head.size)
    return message_bytes(pb.Up(reply=message.head), len(message.payload))
