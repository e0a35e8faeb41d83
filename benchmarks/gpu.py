"""Runs all that needs a GPU, and prints the tables of docs/gpu.md: `python3 benchmarks/gpu.py [PART...]`.

It needs steadfed's dependencies and pytest with xdist, timeout and hypothesis; but no network, data or installation.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from common import HERE, row, script, table

SOURCES = ("core", "runtime", "server", "worker", "byzantine", "lab", "tests")
SECONDS = {"doctor": 100, "tests": 300, "speed": 160}  # under ten minutes in all


def run(part: str, command: list[str], logs: Path) -> tuple[bool, str]:
    """Whether it succeeded in time, and its standard output. Both of its outputs are kept in `logs`."""
    paths = [*(str(HERE.parent / folder) for folder in SOURCES), *filter(None, [os.environ.get("PYTHONPATH")])]
    threads = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
    environment = os.environ | threads | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    output, errors = logs / f"{part}.out", logs / f"{part}.err"
    with output.open("w") as out, errors.open("w") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, env=environment, cwd=HERE.parent, process_group=0)
        try:
            process.wait(SECONDS[part])
        except subprocess.TimeoutExpired:
            print(f"\nStopped {part} after {SECONDS[part]} s.")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.wait():
        print(errors.read_text()[-1500:])
    return process.returncode == 0, output.read_text()


def doctor(device: str, logs: Path) -> bool:
    passed, said = run("doctor", [sys.executable, "-m", "steadfed", "doctor", "--device", device, "--json"], logs)
    table("`steadfed doctor`", ["check", "status", "found"])
    for name, check in json.loads(said)["checks"].items() if said else ():
        row(name, check["status"], check["detail"])
    return passed


def tests(device: str, logs: Path) -> bool:
    os.environ["STEADFED_TEST_GPU"] = "simulated" if device == "cpu" else "real"
    report, workers = logs / "tests.xml", min(8, max(1, (os.cpu_count() or 1) // 2))
    report.unlink(missing_ok=True)
    options = ["-q", "--tb=short", f"-n{workers}", "--timeout=150", "--durations=10", "-pno:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "tests/system/test_cuda.py", f"--junitxml={report}", *options]
    passed, said = run("tests", command, logs)
    groups, failures = defaultdict[str, Counter[str]](Counter), []
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        fault = next((each for each in case if each.tag in ("failure", "error")), None)
        outcome = "failed" if fault is not None else "passed" if case.find("skipped") is None else "skipped"
        groups[case.get("classname", "").rpartition(".")[2]][outcome] += 1
        if fault is not None:
            failures.append(f"{case.get('name')}: {' '.join(fault.get('message', '').split())}"[:300])
    table("`tests/system/test_cuda.py`", ["tests", "passed", "failed", "skipped"])
    for name, counts in sorted(groups.items()):
        row(name, counts["passed"], counts["failed"], counts["skipped"])
    print(*(f"\n- {failure}" for failure in failures[:20]), "" if groups else said[-3000:], sep="")
    return passed and any(counts["passed"] for counts in groups.values())


def speed(device: str, logs: Path) -> bool:
    passed, said = run("speed", script("gpu_speed.py", device), logs)
    print(said, end="")
    return passed


def main() -> int:
    parts = {"doctor": doctor, "tests": tests, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses, at a small size")
    parser.add_argument("--logs", type=Path, help="a folder for each part's whole output")
    arguments, began = parser.parse_args(), time.monotonic()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    logs = (arguments.logs or Path(tempfile.mkdtemp(prefix="steadfed-gpu-"))).absolute()
    logs.mkdir(parents=True, exist_ok=True)
    failed = [name for name in arguments.parts or parts if not parts[name](arguments.device, logs)]
    print(
        f"\nFailed: {', '.join(failed) or 'nothing'}. It took {time.monotonic() - began:.0f} s; the logs are in {logs}"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
