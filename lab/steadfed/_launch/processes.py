"""The `grpc` transport: a coordinator, workers and adversaries as processes that talk over loopback."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from steadfed._experiment.setup import Setup
from steadfed._launch import jobs
from steadfed._launch.roles import ServerJob, WorkerJob
from steadfed._launch.supervisor import Supervisor, child_environment
from steadfed_runtime.wire.options import Address


class _Process:
    def __init__(self, role: str, job_file: Path, threads: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "steadfed._launch.child", role, str(job_file)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"MALLOC_ARENA_MAX": "4", **os.environ, **child_environment(threads)},
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the launcher to handle
        )

    def lines(self) -> Iterator[bytes]:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            yield from output

    def status(self) -> int:
        return self._process.wait()

    def end(self) -> None:
        assert self._process.stdin is not None
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()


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
        supervisor, numbers = stack.enter_context(Supervisor()), count()

        def start(role: str, job: ServerJob | WorkerJob) -> None:
            job_file = scratch / f"job-{next(numbers)}.json"
            job = job.model_copy(update={"import_paths": jobs.import_paths(setup)})
            job_file.write_text(job.model_dump_json(), encoding="utf-8")
            supervisor.watch(role, _Process(role, job_file, setup.federation.threads))

        serving = ServerJob(
            device=device,
            federation=setup.federation,
            out=out,
            listen=server,
            wait=jobs.START_SECONDS,
            durable=False,
            pauses=jobs.may_pause(setup),
            status=Address("127.0.0.1", 0),
        )
        start("server", serving)
        for index, sites in enumerate(attackers):
            start("adversary", jobs.adversary_job(setup, sites, server, taps, index, device))
        for sites in honest:
            start("worker", jobs.worker_job(setup, sites, server, taps, device))
        supervisor.wait()
