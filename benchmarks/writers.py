"""Runs of the reference experiments on the writers, which keep their models but no checkpoints."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import HERE
from steadfed._experiment.setup import Setup
from steadfed._launch import launch
from steadfed._run import load_setup
from steadfed_server.store.run_folder import RunFolder

SEEDS = range(3)


@contextlib.contextmanager
def trained(name: str, data: Path, device: str, overrides: dict[str, Any]) -> Iterator[tuple[Setup, Path]]:
    settings = {"data.path": data / "mnist.npz", "evaluate_every": 10**6} | overrides
    setup = replace(load_setup(HERE.parent / "experiments/reference" / f"{name}.yaml", settings), resumable=False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        RunFolder.create(folder, setup.federation, setup.coordinator_secret)
        launch("inprocess", setup, folder, device, None)
        yield setup, folder
