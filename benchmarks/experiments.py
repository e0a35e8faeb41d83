"""Whole runs on real data sets: bytes saved, the reference experiments, and the cost of more rows."""

import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import steadfed
from common import HERE, measured, row, table

A9A_OPTIMUM = 0.37272374686
IPM = {"kind": "ipm", "scale": 100}
ALIE = {"kind": "alie", "z": -1}
TWO_BITS = {"compression.bits": 2}
LOCAL_STEPS = TWO_BITS | {"rounds": 150, "method.local_steps": 4, "method.beta": 0}


def run(file: Path, overrides: dict[str, Any], device: str, transport: str = "inprocess") -> dict[str, Any] | None:
    """None if it diverges."""
    with tempfile.TemporaryDirectory() as out:
        try:
            return steadfed.run(file, out=out, overrides=overrides, device=device, transport=transport).summary
        except steadfed.DivergedError:
            return None


def reference_file(name: str, data: Path) -> tuple[Path, dict[str, Any]]:
    """A reference experiment, and the overrides that make it read its data from that folder."""
    file = HERE.parent / f"experiments/reference/{name}.yaml"
    section = yaml.safe_load(file.read_bytes())["data"]
    return file, {f"data.{key}": str(data / Path(section[key]).name) for key in section.keys() & {"path", "test_path"}}


def traffic(device: str, data: Path) -> None:
    file, paths = reference_file("writers-sparse", data)
    variants = {"uncompressed": {"compression": "none"}, "as it is": {}, "with bfloat16": {"wire_type": "bfloat16"}}
    variants |= {"with two bits": TWO_BITS, "and local steps": LOCAL_STEPS}
    header = ["", "MB up", "MB down", "× fewer", "accuracy", "first 60 rounds at 20 Mbit/s, s"]
    table("writers-sparse.yaml over gRPC, seed 0", header)
    totals = []
    for name, changes in variants.items():
        overrides = paths | changes
        found = run(file, overrides, device, "grpc")
        slow = run(
            file, overrides | {"rounds": 60, "evaluate_every": 60, "network": {"mbit_per_s": 20}}, device, "grpc"
        )
        up, down = found["bytes"]["up"], found["bytes"]["down"]
        totals.append(up + down)
        figures = f"{totals[0] / totals[-1]:.1f}", f"{found['metric']['mean']:.2%}", f"{slow['seconds']:.1f}"
        row(name, f"{up / 1e6:.1f}", f"{down / 1e6:.1f}", *figures)


def reference(device: str, data: Path) -> None:
    attack = "byzantine.0.attack"
    cases = [
        ("a9a", 3, {}),
        ("a9a", 3, {"method.clip": None}),
        ("digits", 3, {}),
        ("digits", 3, {attack: IPM}),
        ("digits", 3, {attack: IPM, "defence.pre": [], "defence.aggregator": "mean"}),
        ("school", 5, {}),
        ("writers-marina", 3, {}),
        ("writers-sparse", 3, {}),
        ("writers-sparse", 3, {attack: ALIE}),
        ("writers-sparse", 3, {"method.clip": None}),
    ]
    table("The reference experiments; nan means diverged", ["file", "with", "mean", "by seed"])
    for name, seeds, overrides in cases:
        file, paths = reference_file(name, data)
        runs = [run(file, paths | overrides | {"seed": seed}, device) for seed in range(seeds)]
        values = [
            math.nan if s is None else s["train_loss"] - A9A_OPTIMUM if name == "a9a" else s["metric"]["mean"]
            for s in runs
        ]
        row(name, overrides or "", f"{statistics.fmean(values):.4g}", ", ".join(f"{value:.4g}" for value in values))


def rows(device: str) -> None:
    """From a CSV of 20 columns and 10 sites, through `init` and `run`."""
    table("`init` and `run` by the table's size", ["rows", "seconds", "peak MB"])
    for count in (5_000, 50_000, 500_000):
        with tempfile.TemporaryDirectory() as folder:
            x = np.random.default_rng(0).normal(size=(count, 20))
            values, header = np.c_[np.arange(count) % 10, x, x.sum(1)], ",".join(["site", *"abcdefghijklmnopqrst", "y"])
            np.savetxt(f"{folder}/t.csv", values, "%.5g", ",", header=header, comments="")
            began = time.perf_counter()
            peak = max(
                measured(
                    "init", f"{folder}/t.csv", "--target", "y", "--client-column", "site", "--out", f"{folder}/e.yaml"
                ),
                measured(
                    "run", f"{folder}/e.yaml", "--out", f"{folder}/run", "--transport", "inprocess", "--device", device
                ),
            )
            row(f"{count:,}", f"{time.perf_counter() - began:.0f}", f"{peak / 1e6:.0f}")
