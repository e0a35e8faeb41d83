"""What a folder records of its experiment and data, and whether a set-up may go on in it."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from steadfed._experiment.settings import Experiment
from steadfed._experiment.setup import Setup
from steadfed_core.errors import InputError, listing
from steadfed_runtime import storage
from steadfed_runtime.documents import Document, to_yaml
from steadfed_server.store.resuming import refuse_changes
from steadfed_server.store.run_folder import SUMMARY, RunFolder, rounds_done, stored_federation
from steadfed_worker.data.rows import Rows

DATA, EXPERIMENT = Path("data.json"), Path("experiment.yaml")


def record_experiment(setup: Setup, folder: Path) -> None:
    """A site that has left stays on record, in case it returns."""
    before = storage.read_json(folder / DATA).get("sites", {}) if (folder / DATA).exists() else {}
    storage.write_json(folder / DATA, {"sha256": setup.data_digest(), "sites": before | _digests(setup)})
    storage.write_file(folder / EXPERIMENT, to_yaml(setup.experiment.plain()))


def check_unchanged(setup: Setup, folder: Path) -> None:
    """Raises InputError unless the settings and the data are those on record."""
    refuse_changes(folder, *_settings(setup, folder))
    if storage.read_json(folder / DATA)["sha256"] != setup.data_digest():
        raise _changed(folder, "the data in data.path")


def check_resumable(setup: Setup, folder: Path) -> None:
    """Raises InputError unless the run can go on. Sites may join or leave, but none may bring other rows."""
    if not RunFolder.exists(folder):
        raise _no_run(folder)
    (old, new), before, now = _settings(setup, folder), stored_federation(folder).names, setup.federation.names
    refuse_changes(folder, old | {"roster": before}, new | {"roster": now}, done=rounds_done(folder))
    recorded = storage.read_json(folder / DATA)
    if (moved := sorted(set(before) ^ set(now))) and setup.strategies:
        raise InputError(
            f"cannot resume {folder} with other sites than before ({listing(moved)}): the attackers' names and rows "
            "follow from the honest ones.\nRestore the data, or start a new run."
        )
    if moved and (folder / SUMMARY).exists() and all(old.get(key) == new.get(key) for key in ("rounds", "patience")):
        raise InputError(
            f"{folder} is finished, so it has no round left for other sites than before ({listing(moved)}).\n"
            "Raise rounds, or give a newcomer its model with `steadfed personalize`."
        )
    if "sites" in recorded:
        if other := [name for name, digest in _digests(setup).items() if recorded["sites"].get(name, digest) != digest]:
            raise _changed(folder, f"the data in data.path, for {listing(other)},")
    elif gone := [name for name in before if name not in now]:
        raise InputError(
            f"cannot resume {folder} without {listing(gone)}: an earlier release recorded one hash for all the sites.\n"
            "Resume it once with all of them, which records one for each."
        )
    elif (
        recorded["sha256"]
        != (replace(setup, rows={n: setup.rows[n] for n in before}) if moved else setup).data_digest()
    ):
        raise _changed(folder, "the data in data.path")


def _settings(setup: Setup, folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (folder / EXPERIMENT).exists():
        raise _no_run(folder)
    old = Document.read(folder / EXPERIMENT).validate(Experiment, load_plugins=True).plain()
    new = setup.experiment.plain()
    for key in ("path", "test_path"):  # the data may move, as long as it stays the same
        old["data"][key] = new["data"].get(key)
    old["controls"] = new["controls"]  # they may be added to a finished run
    return old, new


def _digests(setup: Setup) -> dict[str, str]:
    def digest(rows: Rows) -> str:
        found = hashlib.sha256()
        for array in (rows.x, rows.y, rows.is_train):
            found.update(np.ascontiguousarray(array).data)
        return found.hexdigest()

    distinct = {id(rows): rows for rows in setup.rows.values()}
    digests = {key: digest(rows) for key, rows in distinct.items()}
    return {name: digests[id(setup.rows[name])] for name in setup.honest}


def _no_run(folder: Path) -> InputError:
    return InputError(f"{folder} holds no run to resume. Check --out, or leave out --resume.")


def _changed(folder: Path, what: str) -> InputError:
    return InputError(f"cannot resume {folder}: {what} has changed. Restore it, or start a new run.")
