"""Real connections that answer at once with zeros. Once all have joined, it prints when that began and ended."""

import argparse
import asyncio
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import from_bytes
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device
from steadfed_runtime.process import run_loop
from steadfed_runtime.tuning import tune_process
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task
from steadfed_runtime.wire.options import KEEPALIVE_SECONDS, Address
from steadfed_worker.site import Site
from steadfed_worker.transport.connection import Connection, Responder
from steadfed_worker.transport.dialer import Dialling


async def main(address: Address, clients: int, d: int, vectors: int, first: int, certs: Path | None) -> None:
    drawn = np.random.default_rng(0).normal(0.5, size=(vectors, d)).astype("<f4")
    answers, cpu = [each.tobytes() for each in drawn] or [bytes(4 * d)], choose_device("cpu")
    began, welcomed = time.time(), set()

    async def respond(task: Task) -> Reply:
        from_bytes(task.payload, cpu)  # Flower's idle clients decode the model too
        if task.head.kind in (pb.EVALUATE, pb.FINAL):
            return Reply(pb.Reply(round=task.head.round, kind=task.head.kind, score=pb.Score(metric=0)))
        return Reply(pb.Reply(round=task.head.round, kind=task.head.kind, size=4 * d), random.choice(answers))

    async def prepare(site: Site, _plan: Plan) -> Responder:
        welcomed.add(site.name)
        if len(welcomed) == clients:
            print([began, time.time()], flush=True)
        return Responder(d, respond)

    with tempfile.TemporaryDirectory() as state, events.muted():
        names = map(str, range(first, first + clients))
        sites = [Site(name, None, Path(state), certs=certs and certs / name, resumable=False) for name in names]
        await asyncio.gather(*(Connection(site, Dialling(address, KEEPALIVE_SECONDS), prepare).run() for site in sites))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("address", type=lambda text: Address.parse(text, "address"))
parser.add_argument("clients", type=int)
parser.add_argument("d", type=int)
parser.add_argument("--vectors", type=int, default=0, help="answer with one of this many random vectors instead")
parser.add_argument("--first", type=int, default=0, help="clients are named by number, from this one on")
parser.add_argument("--certs", type=Path, help="a folder with each client's bundle under its name")
tune_process()
run_loop(main(**vars(parser.parse_args())))
