"""Real connections that answer at once with zeros: `idle_clients.py ADDRESS CLIENTS D [VECTORS]`.

With VECTORS, each answer is one of that many random vectors.
"""

import asyncio
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import from_bytes
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device
from steadfed_runtime.process import run_loop
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task
from steadfed_runtime.wire.options import KEEPALIVE_SECONDS, Address
from steadfed_worker.site import Site
from steadfed_worker.transport.connection import Connection, Responder
from steadfed_worker.transport.dialer import Dialling


async def main(address: Address, clients: int, d: int, vectors: int = 0) -> None:
    drawn = np.random.default_rng(0).normal(0.5, size=(vectors, d)).astype("<f4")
    answers, cpu = [each.tobytes() for each in drawn] or [bytes(4 * d)], choose_device("cpu")

    async def respond(task: Task) -> Reply:
        from_bytes(task.payload, cpu)  # Flower's idle clients decode the model too
        if task.head.kind in (pb.EVALUATE, pb.FINAL):
            return Reply(pb.Reply(round=task.head.round, kind=task.head.kind, score=pb.Score(metric=0)))
        return Reply(pb.Reply(round=task.head.round, kind=task.head.kind, size=4 * d), random.choice(answers))

    async def prepare(_site: Site, _plan: Plan) -> Responder:
        return Responder(d, respond)

    with tempfile.TemporaryDirectory() as state, events.muted():
        sites = [Site(str(number), None, Path(state)) for number in range(clients)]
        await asyncio.gather(*(Connection(site, Dialling(address, KEEPALIVE_SECONDS), prepare).run() for site in sites))


run_loop(main(Address.parse(sys.argv[1], "ADDRESS"), *map(int, sys.argv[2:])))
