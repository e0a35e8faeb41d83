"""Thousands of clients on one coordinator: the cost of joining, a burst of joins during a run, and real training."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from common import peak_bytes, row, script, table
from rounds import background
from steadfed._launch.processes import reserved_port
from steadfed._launch.roles import ServerJob
from steadfed_core.settings.federation import Federation
from steadfed_runtime import storage
from steadfed_runtime.authority import Authority
from steadfed_server.store.run_folder import ROUNDS, SUMMARY, read_log

CHILD = ("-m", "steadfed._launch.child")
PER_PROCESS = 2500
IDLE = {
    "schema": {"task": "regression", "shape": [1000], "standardize": False},
    "model": {"backbone": "identity", "head": {"kind": "shared", "bias": False}},
    "defence": {"aggregator": "mean"},
}
# The newcomers share one busy process, and a round that asked them would time that process.
ASKING_THE_FIRST_HUNDRED = """
import sys
from steadfed._launch.child import main
from steadfed_server.rounds import cohorts
cohorts.sample = lambda federation, *_: federation.names[:100]
main(*sys.argv[1:])
"""


class Server:
    """A real coordinator, and its CPU seconds when it first logged each kind of event."""

    def __init__(self, process: "subprocess.Popen[bytes]", job: ServerJob) -> None:
        self.process, self.job = process, job
        self.cpu_at: dict[str, float] = {}
        self.peak = 0
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        assert self.process.stdout is not None
        with contextlib.suppress(OSError, ValueError):
            for line in self.process.stdout:
                if (event := json.loads(line)["event"]) not in self.cpu_at:
                    fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
                    self.cpu_at[event] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def until(self, event: str | None) -> None:
        """With None, until it has finished."""
        while event not in self.cpu_at and self.process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                self.peak = peak_bytes(self.process.pid)
            time.sleep(0.05)
        if event not in self.cpu_at and (event or self.process.returncode):
            raise RuntimeError("the coordinator failed")


@contextlib.contextmanager
def serving(
    folder: Path, roster: int, settings: dict[str, Any], program: Sequence[str] = CHILD, **options: Any
) -> Iterator[Server]:
    usual = {"roster": list(map(str, range(roster))), "rounds": 10**6, "evaluate_every": 10**6}
    federation = Federation.model_validate(usual | {"method": {"kind": "momentum", "lr": 0.1}} | settings)
    with reserved_port() as address:
        job = ServerJob(federation=federation, out=folder / "run", listen=address, durable=False, **options)
        job.create_folder(resume=False)
        (folder / "job.json").write_text(job.model_dump_json())
        command = [sys.executable, *program, "server", str(folder / "job.json")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                (server := Server(process, job)).until("listening")
                yield server
            finally:
                process.kill()


def enrol(folder: Path, roster: int) -> Path:
    """Each client's bundle is the folder of its name, beside the authority's."""
    authority = Authority.create(folder / "certs/authority", [])
    with mock.patch("os.fsync", int):  # which would take minutes
        for number in range(roster):
            authority.enrol(str(number), folder / f"certs/{number}")
    return authority.folder


def idle(stack: contextlib.ExitStack, server: Server, names: range) -> list["subprocess.Popen[bytes]"]:
    certs = ["--certs", server.job.certs.parent] if server.job.certs else []
    commands = [
        script(
            "idle_clients.py", server.job.listen, len(names[at : at + PER_PROCESS]), 1000, "--first", names[at], *certs
        )
        for at in range(0, len(names), PER_PROCESS)
    ]
    return [stack.enter_context(background(command, stdout=subprocess.PIPE)) for command in commands]


def joining_seconds(roster: int, device: str) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = stack.enter_context(
            serving(Path(folder), roster, IDLE | {"cohort": {"size": 10}}, wait=600, device=device)
        )
        idle(stack, server, range(roster))
        server.until("started")
        return server.cpu_at["started"] - server.cpu_at["listening"]


def joining(device: str) -> None:
    small, large = np.median([[joining_seconds(roster, device) for roster in (500, 5000)] for _ in range(9)], axis=0)
    table("The coordinator's CPU seconds until all have joined, in plaintext; medians of 9", ["500", "5,000", "ratio"])
    row(f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}×")


def burst(device: str, present: int = 2600, late: int = 2500) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder, settings = Path(scratch), IDLE | {"cohort": {"size": 100}}
        options = {"certs": enrol(folder, present + late), "wait": 5, "device": device}
        program = ("-c", ASKING_THE_FIRST_HUNDRED)
        server = stack.enter_context(serving(folder, present + late, settings, program, **options))
        idle(stack, server, range(present))
        server.until("started")
        time.sleep(10)
        calm_until = time.time()
        spans = [json.loads(each.stdout.readline()) for each in idle(stack, server, range(present, present + late))]
        time.sleep(3)
        server.process.kill()
        ends = np.array([record["time"] for record in read_log(folder / "run" / ROUNDS)])
    first, last, lengths = np.min(spans), np.max(spans), 1000 * np.diff(ends)
    title = f"Rounds of 100 idle clients over mutual TLS, while {late:,} more join in {last - first:.1f} s"
    table(title, ["", "rounds", "median ms", "longest ms"])
    before, during = (ends[1:] < calm_until) & (ends[1:] > calm_until - 5), (ends[1:] > first) & (ends[:-1] < last)
    for name, chosen in (("before", before), ("during", during)):
        row(name, chosen.sum(), f"{np.median(lengths[chosen]):.0f}", f"{lengths[chosen].max():.0f}")


def crowd(device: str, roster: int = 10_000, files: int = 200) -> None:
    """Real clients learn a linear function of 100 inputs. Every 200th has the same 40 rows."""
    settings = {
        "rounds": 100,
        "cohort": {"size": 100, "full_size": 200, "deadline": 600},
        "schema": {"task": "regression", "shape": [100], "standardize": False},
        "model": {"backbone": {"kind": "mlp", "widths": [64]}, "head": "shared"},
        "method": {"kind": "momentum", "lr": 0.2, "beta": 0, "clip": 2},
        "defence": {"f": 20, "pre": ["nnm"]},
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder, rng = Path(scratch), np.random.default_rng(0)
        for number, x in enumerate(rng.normal(size=(files, 40, 100))):
            np.savez(folder / f"{number}.npz", x=x, y=x.sum(axis=1) / 10, is_train=np.arange(40) < 32)
        server = stack.enter_context(
            serving(folder, roster, settings, certs=enrol(folder, roster), wait=600, device=device)
        )
        for first in range(0, roster, PER_PROCESS):
            sites = [
                {"name": str(n), "data": f"{folder}/{n % files}.npz", "state": f"{folder}/sites/{n}"}
                | {"certs": f"{folder}/certs/{n}", "durable": False, "resumable": False}
                for n in range(first, min(roster, first + PER_PROCESS))
            ]
            job = {"server": vars(server.job.listen), "sites": sites, "device": device}
            (folder / f"{first}.json").write_text(json.dumps(job))
            stack.enter_context(background([sys.executable, *CHILD, "worker", str(folder / f"{first}.json")]))
        server.until("started")
        joined = server.peak
        server.until(None)
        log, summary = read_log(folder / "run" / ROUNDS), storage.read_json(folder / "run" / SUMMARY)
    header = ["CPU s to join", "median round, ms", "missed replies", "scored", "MSE", "of a constant"]
    header += ["MB once all have joined", "peak"]
    table(f"{roster:,} real clients over mutual TLS: 100 rounds with cohorts of 100", header)
    row(
        f"{server.cpu_at['started'] - server.cpu_at['listening']:.0f}",
        f"{1000 * np.median(np.diff([record['time'] for record in log])):.0f}",
        sum(len(record["missing"]) + len(record["rejected"]) for record in log),
        f"{len(summary['metric']['per_client']):,}",
        f"{summary['metric']['median']:.3f}",
        f"{summary['constant']['mse']['median']:.3f}",
        f"{joined / 1e6:.0f}",
        f"{server.peak / 1e6:.0f}",
    )
