"""What a stress cell and a run cost, beside a script that does the same experiment with hand-batched tensors.

`python benchmarks/laboratory.py YARDSTICK --data FOLDER`. The yardstick is not part of the project. It is called as
`python YARDSTICK plain ATTACK ATTACKERS`, and trains the model of writers-sparse.yaml for as many rounds.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import cpu_seconds, python, row, table
from experiments import IPM, reference_file
from steadfed._run import load_setup
from steadfed._stress import grid
from steadfed._trials import Trial

ATTACKERS = 10  # a fifth of the roster, as in the file
# As a process of `stress` does it.
_CELL = """
import sys
from steadfed_runtime.tuning import tune_process
tune_process()
from steadfed._trials.execute import execute
print(execute(sys.argv[1]))
"""


def cell(data: Path, attack: object, at_once: int) -> float:
    file, paths = reference_file("writers-sparse", data)
    setup = load_setup(file, {**paths, "batch_clients": at_once})
    attacked = grid.build(setup, grid.Choices([attack], ["all"], [grid.AS_IN_FILE], [0.2], [0]))[-1]
    seconds, outcome = cpu_seconds(
        python("-c", _CELL, Trial(label="", experiment=attacked.experiment, device="cpu").model_dump_json())
    )
    if json.loads(outcome).get("mean") is None:
        raise RuntimeError(f"the cell did not finish: {outcome}")
    return seconds


def run(data: Path, *changes: str) -> float:
    file, paths = reference_file("writers-sparse", data)
    options = ["--transport", "inprocess", "--device", "cpu", *(f"--set={key}={path}" for key, path in paths.items())]
    options += [f"--set={change}" for change in changes]
    with tempfile.TemporaryDirectory() as out:
        return cpu_seconds(python("-m", "steadfed", "run", file, "--out", out, *options))[0]


def batched(data: Path, repeats: int) -> None:
    networks: dict[str, list[str]] = {
        "under cross-entropy, with one head for all": ["model.head=shared", "model.loss=cross_entropy"],
        "with a `shrink` head": ["model.head=shrink", "model.loss=cross_entropy"],
        "`cnn`, with one head for all": ["model.backbone=cnn", "model.head=shared", "rounds=60"],
    }
    table("CPU seconds of `run --transport inprocess`, by `batch_clients`; the best", ["model", "1", "10"])
    for name, changes in networks.items():
        runs = [[run(data, *changes, f"batch_clients={count}") for count in (1, 10)] for _ in range(repeats)]
        row(name, *(f"{min(times):.1f}" for times in zip(*runs, strict=True)))


def main(yardstick: Path, data: Path, repeats: int) -> None:
    cases: dict[str, tuple[str, Callable[[int], float]]] = {
        "a cell under `ipm`": ("ipm", partial(cell, data, IPM)),
        "a cell under `adaptive_ipm`": ("adaptive_ipm", partial(cell, data, "adaptive_ipm")),
        "with `search: coarse`": ("adaptive_ipm", partial(cell, data, {"kind": "adaptive_ipm", "search": "coarse"})),
        "`run --transport inprocess`": ("ipm", lambda at_once: run(data, f"batch_clients={at_once}")),
    }
    header = ["", "yardstick", "steadfed", "with `batch_clients: 10`"]
    table(f"CPU seconds of whole processes, in turns; medians of {repeats}", header)
    for name, (attack, ours) in cases.items():
        command = python(yardstick, "plain", attack, ATTACKERS)
        turns = [(ours(1), cpu_seconds(command)[0], ours(10)) for _ in range(repeats)]
        alone, theirs, together = map(statistics.median, zip(*turns, strict=True))
        row(name, f"{theirs:.1f}", *(f"{own:.1f} ({own / theirs:.2f}×)" for own in (alone, together)))
    print(f"\nOf each, importing torch takes {cpu_seconds(python('-c', 'import torch'))[0]:.1f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="the folder with mnist.npz")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    main(given.yardstick, given.data.resolve(), given.repeats)
    batched(given.data.resolve(), given.repeats)
