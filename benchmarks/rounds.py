"""What a round costs when clients do no work: beside Flower and bare gRPC, and by roster and model size.

Each system has one process for the server and one for all clients. A figure is a run's median round, or its mean
under a defence.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from common import PEERS, peak_bytes, result_of, row, script, table
from steadfed._launch.processes import reserved_port
from steadfed._launch.roles import ServerJob
from steadfed_core.settings.federation import Federation
from steadfed_runtime.wire.options import Address
from steadfed_server.store.run_folder import ROUNDS, read_log


@contextlib.contextmanager
def background(command: Sequence[str], stdout: int = subprocess.DEVNULL) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def coordinate(
    folder: Path, address: Address, clients: Sequence[Sequence[str]], device: str, *, durable: bool, **settings: object
) -> tuple[list[dict[str, float]], int]:
    """The real coordinator's round log, and its peak memory."""
    federation = Federation.model_validate(
        {"evaluate_every": 10**6, "method": {"kind": "momentum", "lr": 0.1}} | settings
    )
    job = ServerJob(federation=federation, out=folder / "run", listen=address, wait=600, device=device, durable=durable)
    job.create_folder(resume=False)
    (folder / "job.json").write_text(job.model_dump_json())
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "steadfed._launch.child", "server", str(folder / "job.json")]
        server, peak = stack.enter_context(background(command)), 0
        for each in clients:
            stack.enter_context(background(each))
        while server.poll() is None:
            with contextlib.suppress(OSError, IndexError, subprocess.TimeoutExpired):
                peak = peak_bytes(server.pid)
                server.wait(0.2)
        if server.returncode:
            raise RuntimeError("the coordinator failed")
    return read_log(folder / "run" / ROUNDS), peak


def ours(
    roster: int, cohort: int, d: int, rounds: int, device: str, *, durable: bool = False, defence: object = None
) -> tuple[float, int]:
    """With a `defence`, the clients answer with random vectors, so that it has work to do."""
    with tempfile.TemporaryDirectory() as folder, reserved_port() as address:
        log, peak = coordinate(
            Path(folder),
            address,
            [script("idle_clients.py", address, roster, d, "--vectors", 200 if defence else 0)],
            device,
            durable=durable,
            rounds=rounds,
            roster=[str(number) for number in range(roster)],
            cohort={"size": cohort},
            schema={"task": "regression", "shape": [d], "standardize": False},
            model={"backbone": "identity", "head": {"kind": "shared", "bias": False}},
            defence=defence or {"aggregator": "mean"},
        )
    # From one round's end to the next, so with the checkpoint.
    average = np.mean if defence else np.median  # the reputation does not judge in every round
    return float(average(np.diff([record["time"] for record in log[:-1]]))), peak


def other(name: str, python: str, d: int, rounds: int) -> float:
    with reserved_port() as address, background(script(name, "clients", address, 10, d, rounds, python=python)):
        return float(statistics.median(result_of(script(name, "server", address, 10, d, rounds, python=python))))


def overhead(device: str) -> None:
    header = ["parameters", "steadfed, ms", "with fsync, ms", "Flower, ms", "speed-up", "bare gRPC, ms"]
    table("A round with 10 idle clients; the median of five runs", header)
    for d, rounds in ((550_000, 30), (1000, 200)):
        runs = [
            (
                ours(10, 10, d, rounds, device)[0],
                ours(10, 10, d, rounds, device, durable=True)[0],
                other("peers/flower_round.py", PEERS, d, rounds),
                other("bare_grpc.py", sys.executable, d, rounds),
            )
            for _ in range(5)
        ]
        own, synced, flower, bare = 1000 * np.median(runs, axis=0)
        row(f"{d:,}", f"{own:.1f}", f"{synced:.1f}", f"{flower:.1f}", f"{flower / own:.1f}×", f"{bare:.2f}")


def roster(device: str) -> None:
    table(
        "A cohort of 100 idle clients", ["parameters", "roster", "ms", "× the small roster", "coordinator's peak, MB"]
    )
    for d, rounds, repeats in ((1000, 80, 2), (550_000, 12, 1)):
        found = {size: min(ours(size, 100, d, rounds, device) for _ in range(repeats)) for size in (100, 1000)}
        for size, (seconds, peak) in found.items():
            row(f"{d:,}", size, f"{1000 * seconds:.0f}", f"{seconds / found[100][0]:.2f}", f"{peak / 1e6:.0f}")


def reputation(device: str) -> None:
    header = ["roster", "cohort", "parameters", "ms without", "with", "added", "peak MB without", "with"]
    table("`defence.reputation` beside nnm and trimmed_mean alone, with idle clients; the best of two runs", header)
    for size, cohort, d, rounds in (
        (1000, 100, 50_000, 90),
        (1000, 100, 1000, 150),
        (10_000, 200, 50_000, 40),
    ):
        defences = [{"f": cohort // 4, "pre": ["nnm"], "reputation": on} for on in (False, True)]
        runs = [[ours(size, cohort, d, rounds, device, defence=each) for each in defences] for _ in range(2)]
        (without, lower), (with_it, higher) = np.min(runs, axis=0)
        times = f"{1000 * without:.0f}", f"{1000 * with_it:.0f}", f"{with_it / without - 1:.0%}"
        row(f"{size:,}", f"{cohort:,}", f"{d:,}", *times, f"{lower / 1e6:.0f}", f"{higher / 1e6:.0f}")


def large(device: str, d: int = 100_000_000) -> None:
    """Five real clients train a wide network."""
    names, inputs = list("abcde"), 10_000
    with tempfile.TemporaryDirectory() as scratch, reserved_port() as address:
        folder, x = Path(scratch), np.random.default_rng(0).normal(size=(16, inputs))
        np.savez(folder / "rows.npz", x=x, y=x[:, 0])
        sites = [
            {"name": name, "data": f"{folder}/rows.npz", "state": f"{folder}/{name}", "durable": False}
            for name in names
        ]
        server = {"host": address.host, "port": address.port}
        (folder / "worker.json").write_text(json.dumps({"server": server, "sites": sites, "device": device}))
        log, peak = coordinate(
            folder,
            address,
            [[sys.executable, "-m", "steadfed._launch.child", "worker", str(folder / "worker.json")]],
            device,
            durable=False,
            rounds=3,
            evaluate_every=1,
            roster=names,
            cohort={"deadline": 600},
            schema={"task": "regression", "shape": [inputs], "standardize": False},
            model={"backbone": {"kind": "mlp", "widths": [d // inputs]}},
            method={"kind": "momentum", "lr": 0.0001, "beta": 0, "clip": 1},
            defence={"f": 1, "pre": ["nnm"]},
        )
        losses = [
            statistics.fmean(entry["train_loss"].values()) for entry in read_log(folder / "run/evaluations.jsonl")
        ]
    table(f"{d:,} parameters, cohort 5", ["seconds a round", "coordinator's peak, GB", "× the model", "training loss"])
    row(f"{log[1]['seconds']:.0f}", f"{peak / 1e9:.2f}", f"{peak / (4 * d):.1f}", ", ".join(f"{v:.3f}" for v in losses))
