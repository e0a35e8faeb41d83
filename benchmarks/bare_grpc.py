"""gRPC moving a round's bytes, and nothing else: `bare_grpc.py server|clients ADDRESS CLIENTS D ROUNDS`."""

import asyncio
import json
import sys
import time
from itertools import pairwise
from typing import Any

import grpc
import uvloop

role, address = sys.argv[1:3]
clients, d, rounds = map(int, sys.argv[3:])
frames = [bytes(min(2**20, 4 * d - start)) for start in range(0, 4 * d, 2**20)]


async def serve() -> None:
    barrier, ends, done = asyncio.Barrier(clients), [], asyncio.Event()

    async def session(_requests: Any, context: Any) -> None:
        for _ in range(rounds):
            for frame in frames:
                await context.write(frame)
            for _ in frames:
                await context.read()
            if await barrier.wait() == 0:
                ends.append(time.perf_counter())
        done.set()

    server = grpc.aio.server()
    handlers = {"Session": grpc.stream_stream_rpc_method_handler(session)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", handlers)])
    server.add_insecure_port(address)
    await server.start()
    await done.wait()
    await server.stop(1)
    print(json.dumps([after - before for before, after in pairwise(ends)]))


async def client() -> None:
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        call = channel.stream_stream("/Bare/Session")(wait_for_ready=True)
        for _ in range(rounds):
            for _ in frames:
                await call.read()
            for frame in frames:
                await call.write(frame)
        await call.code()


async def all_clients() -> None:
    await asyncio.gather(*(client() for _ in range(clients)))


uvloop.run(serve() if role == "server" else all_clients())
