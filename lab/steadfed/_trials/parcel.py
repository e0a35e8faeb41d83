"""What a trial would read from this machine's disk, packed for a machine that shares no path with it.

The rows travel as they were dealt out, so a node never sees the rest of a file, and runs no loader.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from steadfed._experiment.settings import read_experiment
from steadfed._experiment.setup import Setup
from steadfed._trials.trial import Trial
from steadfed_core.settings.federation import Federation
from steadfed_runtime import plugins, storage
from steadfed_server.store.run_folder import IDENTITY, MODEL, SUMMARY, model_to_start_from
from steadfed_worker.data.rows import Rows

_CODE, _START = Path("code"), Path("start")
_PARTS = ("x", "y", "is_train")


@dataclass(frozen=True)
class Parcel:
    """The honest clients' `rows`, the `federation` that has their schema, and `files` by relative path."""

    federation: Federation
    rows: dict[str, Rows]
    files: dict[str, bytes]

    @classmethod
    def of(cls, setup: Setup, trials: Sequence[Trial]) -> Self:
        """For trials that all have the rows of `setup`."""
        for trial in trials:
            for plugin in read_experiment(trial.experiment, {}, trial.import_paths)[0].plugins:
                plugin.load()
        files = {_CODE / name: file.read_bytes() for name, file in plugins.sources(trials[0].import_paths).items()}
        if (model := model_to_start_from(setup.federation)) is not None:
            # The other two only mark a run as finished, and one has its secret.
            files |= {_START / MODEL: model, _START / IDENTITY: b"{}", _START / SUMMARY: b"{}"}
        rows = {name: setup.rows[name] for name in setup.honest}
        return cls(setup.federation, rows, {path.as_posix(): content for path, content in files.items()})

    def pack(self) -> bytes:
        distinct = {id(rows): rows for rows in self.rows.values()}
        numbers = {key: number for number, key in enumerate(distinct)}
        facts = {
            "federation": self.federation.plain(),
            "clients": {name: numbers[id(rows)] for name, rows in self.rows.items()},
            "files": list(self.files),
        }
        arrays = {
            name: np.frombuffer(content, np.uint8)
            for name, content in (self.files | {"facts": json.dumps(facts).encode()}).items()
        }
        for key, rows in distinct.items():
            arrays |= {f"{numbers[key]}.{part}": np.ascontiguousarray(getattr(rows, part)) for part in _PARTS}
        return safetensors.numpy.save(arrays)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        arrays = safetensors.numpy.load(packed)
        facts = json.loads(arrays["facts"].tobytes())
        numbers: Iterable[int] = set(facts["clients"].values())
        distinct = {number: Rows(*(arrays[f"{number}.{part}"] for part in _PARTS)) for number in numbers}
        return cls(
            Federation.model_validate(facts["federation"]),
            {name: distinct[number] for name, number in facts["clients"].items()},
            {name: arrays[name].tobytes() for name in facts["files"]},
        )

    def lay_out(self, trial: Trial, folder: Path) -> Trial:
        """Writes the files into `folder`, and returns the trial that looks for them there."""
        for name, content in self.files.items():
            with storage.writing(folder / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        start = {"start_from": str(folder / _START)} if trial.experiment.get("start_from") else {}
        return trial.model_copy(update={"experiment": trial.experiment | start, "import_paths": [folder / _CODE]})
