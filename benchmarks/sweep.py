"""A small `stress` sweep beside ByzFL's training loop, on the same model, rows and grid."""

import csv
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

from common import PEERS, cpu_seconds, python, row, script, table

ROWS, ROUNDS, HONEST, F = 10_000, 200, 10, 2
EXPERIMENT = {
    "rounds": ROUNDS,
    "data": {"kind": "arrays", "path": "rows.npz", "task": "classification", "standardize": False}
    | {"partition": {"kind": "iid", "clients": HONEST}},
    "model": {"backbone": {"kind": "mlp", "widths": [100]}, "head": "shared", "loss": "cross_entropy"},
    "method": {"kind": "momentum", "lr": 0.1},
    "defence": {"f": F},
}
GRID = ["--defences", "nnm+trimmed_mean,median", "--attacks", "ipm,{kind: alie, z: 1.5}"]


def ours(folder: Path, device: str) -> tuple[float, float]:
    """CPU seconds, and the cells' mean accuracy."""
    with tempfile.TemporaryDirectory() as out:
        options = [*GRID, "--shares", F / (HONEST + F), "--jobs", 1, "--device", device, "--out", out]
        seconds, _ = cpu_seconds(python("-m", "steadfed", "stress", folder / "sweep.yaml", *options))
        cells = csv.DictReader(Path(out, "results.csv").read_text().splitlines())
        return seconds, statistics.fmean(float(cell["mean"]) for cell in cells)


def theirs(folder: Path) -> tuple[float, float]:
    seconds, said = cpu_seconds(script("peers/byzfl_sweep.py", folder / "rows.npz", ROUNDS, HONEST, F, python=PEERS))
    return seconds, statistics.fmean(json.loads(said))


def main(device: str, data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, np.load(data / "mnist.npz") as mnist:
        folder, chosen = Path(scratch), np.random.default_rng(0).permutation(len(mnist["y"]))[:ROWS]
        x, y = (mnist["x"][chosen].reshape(ROWS, -1).astype(np.float32) - 33.3) / 78.6, mnist["y"][chosen]
        np.savez(folder / "rows.npz", x=x, y=y.astype(np.int64), is_train=np.arange(ROWS) < 0.8 * ROWS)
        (folder / "sweep.yaml").write_text(json.dumps(EXPERIMENT))
        runs = [(ours(folder, device), theirs(folder)) for _ in range(2)]
    table(f"Six cells of {ROUNDS} rounds, on one thread; the best of two", ["", "CPU seconds", "mean accuracy"])
    for name, found in zip(("steadfed", "ByzFL"), zip(*runs, strict=True), strict=True):
        row(name, f"{min(found)[0]:.1f}", f"{min(found)[1]:.1%}")
