"""Runs the benchmarks, and prints Markdown tables. Start it with benchmarks/run."""

import argparse
import subprocess
import sys

import aggregation
import experiments
import rounds
from common import SHARED, best_seconds
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device


def start_up(_device: str) -> None:
    seconds = best_seconds(lambda: subprocess.run([sys.executable, "-m", "steadfed", "--help"], capture_output=True), 5)
    print(f"\n`steadfed --help` takes {seconds:.2f} s")


PARTS = {
    "start-up": start_up,
    "aggregation": aggregation.main,
    "overhead": rounds.overhead,
    "roster": rounds.roster,
    "large": rounds.large,
    "rows": experiments.rows,
}
ON_SHARED_DATA = {"traffic": experiments.traffic, "reference": experiments.reference, "tables": experiments.tables}

parser = argparse.ArgumentParser(prog="benchmarks/run")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS | ON_SHARED_DATA)}; by default all")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - {*PARTS, *ON_SHARED_DATA}:
    parser.error(f"there is no part {unknown.pop()}")
try:
    choose_device(arguments.device)
except ValueError as error:
    parser.error(str(error))
for name in arguments.parts or PARTS | ON_SHARED_DATA:
    if name in ON_SHARED_DATA and not SHARED.is_dir():
        print(f"\nSkipped {name}, which needs the data sets in ../shared")
        continue
    with events.muted():
        (PARTS | ON_SHARED_DATA)[name](arguments.device)
