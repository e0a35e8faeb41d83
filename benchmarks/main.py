"""Runs the benchmarks, and prints Markdown tables. Start it with benchmarks/run."""

import argparse
import subprocess
import sys
from pathlib import Path

import aggregation
import backdoors
import experiments
import pretrained
import privacy
import reputation
import rounds
import safety_net
import scale
import sweep
import tables
import two_bits
from common import HERE, best_seconds
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device


def start_up(_device: str) -> None:
    seconds = best_seconds(lambda: subprocess.run([sys.executable, "-m", "steadfed", "--help"], capture_output=True), 5)
    print(f"\n`steadfed --help` takes {seconds:.2f} s")


PARTS = {
    "start-up": start_up,
    "aggregation": aggregation.main,
    "floor": aggregation.floor,
    "overhead": rounds.overhead,
    "roster": rounds.roster,
    "reputation-cost": rounds.reputation,
    "large": rounds.large,
    "joining": scale.joining,
    "burst": scale.burst,
    "crowd": scale.crowd,
    "rows": experiments.rows,
    "private-step": privacy.step,
    "pretrained-step": pretrained.step,
}
ON_REAL_DATA = {
    "traffic": experiments.traffic,
    "two-bits": two_bits.main,
    "reference": experiments.reference,
    "sweep": sweep.main,
    "tables": tables.main,
    "reputation": reputation.attacks,
    "minorities": reputation.minorities,
    "backdoors": backdoors.main,
    "safety-net": safety_net.main,
    "private-attacked": privacy.attacked,
    "private-cnn": privacy.cnn,
    "private-tables": privacy.drafted,
    "text": pretrained.text,
    "images": pretrained.images,
}

parser = argparse.ArgumentParser(prog="benchmarks/run")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS | ON_REAL_DATA)}; by default all")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--data", type=Path, default=HERE.parent / "data", help="the folder that reproduce/fetch.py filled")
arguments = parser.parse_args()
data = arguments.data.resolve()
if unknown := set(arguments.parts) - {*PARTS, *ON_REAL_DATA}:
    parser.error(f"there is no part {unknown.pop()}")
try:
    choose_device(arguments.device)
except ValueError as error:
    parser.error(str(error))
for name in arguments.parts or PARTS | ON_REAL_DATA:
    if name in ON_REAL_DATA and not data.is_dir():
        print(f"\nSkipped {name}, since there is no {data}. Fill it with reproduce/fetch.py, or pass --data.")
        continue
    with events.muted():
        if name in ON_REAL_DATA:
            ON_REAL_DATA[name](arguments.device, data)
        else:
            PARTS[name](arguments.device)
