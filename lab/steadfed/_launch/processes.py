"""The `grpc` transport: a coordinator, workers and adversaries as processes that talk over loopback."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from steadfed._experiment.setup import Setup
from steadfed._launch import jobs
from steadfed._launch.supervisor import Supervisor
from steadfed._roles import ServerJob
from steadfed_core.wire.options import Address

START_SECONDS = 3600.0  # every client will come, or its launcher will say why not


@contextlib.contextmanager
def reserved_port() -> Iterator[Address]:
    """On Linux a bound socket keeps the port from others, yet lets our child listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = Address(*holder.getsockname())
        if sys.platform != "linux":
            holder.close()
        yield address


def launch(setup: Setup, out: Path, scratch: Path, device: str, processes: int | None) -> None:
    honest, attackers = jobs.spread(setup, setup.write_sites(scratch, out), processes)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(reserved_port())
        taps = [stack.enter_context(reserved_port()) for _ in attackers if setup.needs_tap]
        supervisor = stack.enter_context(Supervisor(scratch, setup.federation.threads))
        job = ServerJob(
            device=device, federation=setup.federation, out=out, listen=server, wait=START_SECONDS, durable=False
        )
        supervisor.start("server", job.model_dump_json())
        for index, sites in enumerate(attackers):
            supervisor.start(
                "adversary", jobs.adversary_job(setup, sites, server, taps, index, device).model_dump_json()
            )
        for sites in honest:
            supervisor.start("worker", jobs.worker_job(setup, sites, server, taps, device).model_dump_json())
        supervisor.wait()
