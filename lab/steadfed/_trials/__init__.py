"""Many throw-away runs: in parallel, and each only once, however often the batch is interrupted."""

import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from steadfed._trials.cluster import RayPool
from steadfed._trials.pools import LocalPool
from steadfed._trials.trial import Outcome, Trial
from steadfed_core.errors import InputError, RunError
from steadfed_runtime import storage

__all__ = ["Outcome", "Trial", "Trials"]


class Trials:
    """Keeps each outcome as a file in `folder`. `ray` is a cluster's address, and `device` the trials'."""

    def __init__(self, folder: Path, jobs: int | None, ray: str | None = None, device: str = "auto") -> None:
        self._folder = folder
        self._pool = LocalPool(jobs) if ray is None else RayPool(ray, jobs, device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def recall(self, trial: Trial) -> Outcome | None:
        if (path := self._folder / f"{trial.key}.json").exists():
            with contextlib.suppress(storage.DamagedFileError):
                return Outcome.model_validate(storage.read_json(path)["outcome"])
        return None

    def run(self, trials: Sequence[Trial], on_done: Callable[[Trial, Outcome], object]) -> list[Outcome]:
        """`on_done` hears only of those that had to run."""
        known = {trial.key: outcome for trial in trials if (outcome := self.recall(trial))}
        wanted = list({trial.key: trial for trial in trials if trial.key not in known}.values())
        with storage.writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        for index, text in self._pool.map(wanted) if wanted else ():
            trial, answer = wanted[index], json.loads(text)
            if "error" in answer:
                raise (InputError if answer["bad_input"] else RunError)(f"{trial.label}: {answer['error']}")
            known[trial.key] = Outcome.model_validate(answer)
            storage.write_json(self._folder / f"{trial.key}.json", {"label": trial.label, "outcome": answer})
            on_done(trial, known[trial.key])
        return [known[trial.key] for trial in trials]
