"""The file rows.safetensors in a site's folder: which of its rows train, and which test. It holds only their hashes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_runtime import events, storage
from steadfed_worker.data.splitting import Marks
from steadfed_worker.site import Site

ROWS = "rows.safetensors"


def settle_split(site: Site, marks: Marks, proposed: NDArray[np.bool_], *, is_stated: bool) -> NDArray[np.bool_]:
    """Which rows train. A row stays on the side where it first was, so none that has trained is ever scored.

    `is_stated` says that the site's file made the proposal, in which case moving a row counts as a change of data.
    """
    path, is_train = site.state / ROWS, proposed
    trained, tested, present = _read(path) if path.exists() else (marks[:0], marks[:0], None)
    if present is not None:
        is_train = np.isin(marks, trained) | (proposed & ~np.isin(marks, tested))
        new, gone = int((~np.isin(marks, present)).sum()), int((~np.isin(present, marks)).sum())
        moved = int((is_train != proposed).sum()) if is_stated else 0
        if not (new or gone or moved):
            return is_train
        change = f"{new:,} of its {len(marks):,} rows are new or edited, and {gone:,} are gone"
        change = change if new or gone else f"is_train differs for {moved:,} rows"
        if not site.data_changed:
            raise InputError(
                f"{site.data} is not the data with which {site.name} joined this run: {change}.\n"
                "Restore it, or pass --data-changed to go on with it."
            )
        events.warn("data_changed", f"{site.data} has changed: {change}. Known rows keep their side of the test split")
        if not is_train.any():
            raise InputError(f"{site.data} has only test rows left, so there is nothing to train on. Restore it.")
    sides = {"train": np.union1d(trained, marks[is_train]), "test": np.union1d(tested, marks[~is_train])}
    storage.write_tensors(path, sides | {"present": marks}, {}, durable=site.durable, private=True)
    return is_train


def count_trained(folder: Path, marks: Marks) -> int:
    """How many of these rows are among the site's training rows, as far as its folder tells."""
    return int(np.isin(marks, _read(folder / ROWS)[0]).sum()) if (folder / ROWS).exists() else 0


def _read(path: Path) -> tuple[Marks, Marks, Marks]:
    try:
        arrays, _ = storage.read_tensors(path)
    except storage.DamagedFileError as error:
        raise InputError(f"{error} Restore it, or delete it if the data is as it was.") from None
    return arrays["train"], arrays["test"], arrays["present"]
