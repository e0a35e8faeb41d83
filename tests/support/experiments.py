"""Small experiments, and readers for what they leave behind."""

import csv
import json

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import steadfed
from steadfed._run import load_setup
from steadfed._stress import grid
from steadfed._trials import Outcome, Trial
from steadfed._trials.execute import execute
from steadfed_runtime.documents import Document
from steadfed_server.store import progress

SMALL = {
    "rounds": 6,
    "data": {"kind": "digits", "partition": {"kind": "iid", "clients": 5}},
    "model": {"backbone": {"kind": "mlp", "widths": [16]}, "head": {"kind": "ridge"}},
    "method": {"kind": "momentum", "lr": 0.2},
    "defence": {"f": 1},
}
# Every role has something to remember.
STATEFUL = {
    "model.head": "sgd",
    "method.clip": 1,
    "cohort.size": 4,
    "compression": {"kind": "randk", "ratio": 0.2, "shared_mask": True},
    "byzantine": [{"clients": 1, "attack": "sign_flip"}],
}
MARINA = STATEFUL | {"method": {"kind": "marina", "lr": 0.1, "p": 0.3, "clip": 0.5}}


def small(overrides=None):
    document = Document.of("small", SMALL)
    for key, value in (overrides or {}).items():
        document.override(key, value)
    return document.values


def run_small(out, overrides=None, transport="inprocess", **options):
    return steadfed.run(small(overrides), transport=transport, out=out, device="cpu", **options)


def interrupted(folder, settings, monkeypatch, at=9):
    """Stops after the sites and the log have round `at`, but before the coordinator's checkpoint has."""
    save = progress.save

    def failing(state_folder, done, **options):
        if done.round == at:
            raise KeyboardInterrupt
        save(state_folder, done, **options)

    with monkeypatch.context() as patch:
        patch.setattr(progress, "save", failing)
        with pytest.raises(KeyboardInterrupt):
            run_small(folder, settings)


def stress_outcomes(source, attacks, overrides=None):
    """A stress test's cells, run in this process: without attackers, and then with each attack."""
    cells = grid.build(load_setup(source, overrides or {}), grid.Choices(attacks, ["all"], ["file"], [0.2], [0]))
    trials = (Trial(label="", experiment=cell.experiment, device="cpu") for cell in cells)
    return [Outcome.model_validate_json(execute(trial.model_dump_json())) for trial in trials]


def write_yaml(path, values):
    path.write_text(yaml.safe_dump(values, sort_keys=False))
    return path


def rounds(folder):
    return [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def weights(folder):
    return load_file(folder / "model.safetensors")


def regression_file(path, sites=3, rows=40, width=4):
    """Equal sites whose last quarter is for testing. Returns the training x and y."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(sites * rows, width))
    y = x @ rng.normal(size=width) + 0.1 * rng.normal(size=len(x))
    is_train = np.arange(len(x)) % rows < rows * 3 // 4
    np.savez(path, x=x, y=y, site=np.arange(len(x)) // rows, is_train=is_train)
    return x[is_train], y[is_train]


def server_file(path, names, overrides=None):
    """A coordinator's file for linear regression on four features."""
    values = {
        "rounds": 4,
        "roster": list(names),
        "schema": {"task": "regression", "shape": [4], "standardize": False},
        "model": {"backbone": "identity", "head": {"kind": "shared", "bias": False}},
        "method": {"kind": "momentum", "lr": 0.1, "beta": 0.0},
        "defence": {"f": 1, "aggregator": "median"},
    }
    document = Document.of("server", values)
    for key, value in (overrides or {}).items():
        document.override(key, value)
    return write_yaml(path, document.values)


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
