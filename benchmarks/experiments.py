"""Whole runs on real data sets: bytes saved, the reference experiments, and `init`'s defaults."""

import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from sklearn.linear_model import LogisticRegression, RidgeCV

import steadfed
from common import HERE, measured, row, table
from steadfed._experiment.draft import draft
from steadfed._run import load_setup

A9A_OPTIMUM = 0.37272374686
IPM = {"kind": "ipm", "scale": 100}
ALIE = {"kind": "alie", "z": -1}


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
        row(name, f"{up / 1e6:.0f}", f"{down / 1e6:.0f}", *figures)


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


def _linear_at_each_site(file: Path, seed: int) -> float:
    setup, scores = load_setup(file, {"seed": seed}), []
    for rows in setup.rows.values():
        train, known = rows.is_train, np.ma.masked_invalid(rows.x[rows.is_train])
        deviation = known.std(0).filled(0)
        z = np.nan_to_num((rows.x - known.mean(0).filled(0)) / np.where(deviation > 0, deviation, 1))
        if setup.federation.data.classes:
            scores.append(LogisticRegression().fit(z[train], rows.y[train]).score(z[~train], rows.y[~train]))
        else:
            model = RidgeCV(np.logspace(-2, 4, 13)).fit(z[train], rows.y[train])
            scores.append(((model.predict(z[~train]) - rows.y[~train]) ** 2).mean())
    return statistics.fmean(scores)


def tables(device: str, data: Path) -> None:
    """Every attack on five seeds for the heart data; for School, whose runs are long, only the strongest."""
    jobs = {
        "heart": ("heart", "num", None, {"well": [0], "ill": [1, 2, 3, 4]}),
        "school": ("school.csv", "score", "school", None),
    }
    table("`init`'s defaults; a fifth of the clients attack, and lie about the scale", ["data", "", "seeds", "mean"])
    with tempfile.TemporaryDirectory() as folder:
        for name, (path, target, column, classes) in jobs.items():
            file = Path(folder, f"{name}.yaml")
            file.write_text(draft(data / path, target, column, None, classes, file))
            row(
                name,
                "a linear model at each site",
                5,
                f"{np.mean([_linear_at_each_site(file, s) for s in range(5)]):.4g}",
            )
            count = round(len(load_setup(file, {}).honest) / 4)
            for attack in (None, ALIE, "alie", IPM, "mimic"):
                attackers = (
                    [{"clients": count, "knowledge": "all", "summary": "huge", "attack": attack}] if attack else []
                )
                seeds = range(5 if name == "heart" or attack in (None, ALIE) else 1)
                runs = [
                    run(file, {"seed": seed, "byzantine": attackers, "evaluate_every": 1000}, device) for seed in seeds
                ]
                row(name, attack or "no attack", len(seeds), f"{np.mean([s['metric']['mean'] for s in runs]):.4g}")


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
