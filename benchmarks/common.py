"""What the benchmarks share."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
# Flower needs an older protobuf than steadfed does, so the peers have an environment of their own.
PEERS = os.environ.get("PEERS_PYTHON", str(HERE.parent / ".venv-peers/bin/python"))
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def peak_bytes(process: int | str = "self") -> int:
    """The most memory that a process has had resident (Linux)."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def script(name: str, *arguments: object, python: str = sys.executable) -> list[str]:
    return [python, str(HERE / name), *map(str, arguments)]


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def cpu_seconds(command: Sequence[str]) -> tuple[float, str]:
    """Of a whole process on one thread and of its children, user and system; and what it printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    alone = os.environ | {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
    alone.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once, and not at every start
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=alone)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def result_of(command: Sequence[str]) -> Any:
    """The JSON on a command's last line."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def measured(*arguments: str) -> int:
    """Runs a steadfed command, and returns its peak memory."""
    with subprocess.Popen([sys.executable, "-m", "steadfed", *arguments], stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError, subprocess.TimeoutExpired):
                peak = peak_bytes(process.pid)
                process.wait(0.05)
    if process.returncode:
        raise RuntimeError(f"steadfed {arguments[0]} failed")
    return peak


def table(title: str, header: Sequence[str]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
