"""Tries hard to break a set-up: attacks × defences × shares of attackers × seeds."""

from pathlib import Path

from steadfed._experiment.resuming import check_unchanged, record_experiment
from steadfed._experiment.setup import Setup
from steadfed_server.store.run_folder import claim


def open_folder(folder: Path, setup: Setup, *, resume: bool) -> None:
    """The grid may grow between sittings, but the experiment and its data must stay."""
    if resume and folder.is_dir() and any(folder.iterdir()) and not (folder / "coordinator").exists():
        check_unchanged(setup, folder)
    else:
        claim(folder)
        record_experiment(setup, folder)
