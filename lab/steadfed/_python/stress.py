"""`steadfed stress`, called with values."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from steadfed._cli import stress as command
from steadfed._experiment.resuming import EXPERIMENT
from steadfed._run import Result, default_folder
from steadfed_core.errors import InputError
from steadfed_runtime import storage
from steadfed_runtime.cards import check_name

Choice = str | Mapping[str, Any]


def stress(
    experiment: Result | str | os.PathLike[str],
    *,
    attacks: Sequence[Choice] | None = None,
    defences: Sequence[Choice] | None = None,
    shares: Sequence[float] | None = None,
    seeds: int | Sequence[int] = 1,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    jobs: int | None = None,
    device: str = "auto",
) -> Result:
    """Try hard to break an experiment file, or the one behind a result. The arguments are the command's flags.

    Cells run in other processes, so a script must call this under `if __name__ == "__main__":`.

    Raises:
        InputError: a setting or a file cannot be used.
        RunError: a cell could not run.
    """
    file = experiment.folder / EXPERIMENT if isinstance(experiment, Result) else Path(experiment)
    if resume and out is None:
        raise InputError("resuming needs the results' folder. Pass it as out=.")
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}, but should be 1 or more.")
    check_name(device)
    folder = Path(default_folder(f"stress-{file.stem}") if out is None else out).absolute()
    command.stress(
        file,
        attacks=_flag(attacks),
        defences=_flag(defences),
        shares=_flag(shares),
        seeds="".join(f"{seed}," for seed in seeds) if isinstance(seeds, Sequence) else str(seeds),
        assignments=[f"{key}={_written(value)}" for key, value in (overrides or {}).items()],
        out=folder,
        resume=resume,
        jobs=jobs,
        device=device,
    )
    return Result(folder, dict(storage.read_json(folder / "summary.json")))


def _flag(entries: object) -> list[str] | None:
    return None if entries is None else [_written(entries)]


def _written(value: object) -> str:
    """As on a command line, where JSON is YAML."""
    return json.dumps(
        value, ensure_ascii=False, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each)
    )
