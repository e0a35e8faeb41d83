"""A whole federation on this machine."""

import contextlib
import html
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from steadfed._experiment.forecast import training_rows, warn_if_too_small
from steadfed._experiment.odds import warn_if_exposed
from steadfed._experiment.respelling import as_first_spelled
from steadfed._experiment.resuming import DATA, check_resumable, record_experiment
from steadfed._experiment.scores import final_plan, summarise
from steadfed._experiment.settings import read_experiment
from steadfed._experiment.setup import Setup, prepare
from steadfed._launch import check_can_carry, check_launch, check_needs_no_network, launch
from steadfed._report import write_report
from steadfed._standing import cautions, warn
from steadfed_core.errors import InputError
from steadfed_runtime import events, storage
from steadfed_runtime.documents import to_yaml
from steadfed_runtime.extras import require
from steadfed_server.store.run_folder import IDENTITY, RunFolder, clear_a_failed_start


@dataclass(frozen=True)
class Result:
    """A finished run or stress test: its folder, and the content of `summary.json` there."""

    folder: Path
    summary: dict[str, Any]

    def _repr_html_(self) -> str | None:
        """A notebook shows its page, in a frame that keeps the two apart."""
        for path in (self.folder / "report.html", self.folder / "heatmap.html"):
            if path.is_file():
                page = html.escape(path.read_text(encoding="utf-8"))
                return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40em; border: 0"></iframe>'
        return None


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    transport: str = "grpc",
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    device: str = "auto",
    processes: int | None = None,
    tensorboard: bool = False,
) -> Result:
    """Train a federation, with its attackers, on this machine.

    Args:
        experiment: an experiment file, or its content as a mapping.
        transport: `grpc` for separate processes, `docker` for containers, or `inprocess`.
        out: the run's folder, which must be new or empty; by default a new one under `runs/`.
        overrides: values by dotted key, such as `{"method.lr": 0.1}`.
        resume: continue the run in `out` from its last finished round.
        device: `auto`, `cpu` or `cuda`.
        processes: how many processes the honest clients are spread over, and how many the attackers.
        tensorboard: also write event files, into the run's folder.

    Raises:
        InputError: a setting or a file cannot be used.
        RunError: the run could not finish. DivergedError is one.
    """
    check_launch(transport, device, processes)
    if tensorboard:
        require("tensorboard", "writing event files")
    source = experiment if isinstance(experiment, Mapping) else Path(experiment)
    if resume and out is None:
        raise InputError("resuming needs the run's folder. Pass it as --out.")
    folder = (
        default_folder(source.stem if isinstance(source, Path) else "run") if out is None else Path(out)
    ).absolute()
    setup = load_setup(source, overrides or {})
    if transport == "inprocess":
        check_needs_no_network(setup)
    check_can_carry(transport, setup)
    never_started = clear_a_failed_start(folder, also=(IDENTITY, Path("server.yaml"), DATA))
    if resume and not never_started:
        check_resumable(setup, folder)
        setup = as_first_spelled(setup, folder)
        with RunFolder(folder, setup.federation):
            _record(setup, folder)
    else:
        create(setup, folder)
    return train(setup, folder, transport, device, processes, tensorboard=tensorboard)


def train(
    setup: Setup, folder: Path, transport: str, device: str, processes: int | None, *, tensorboard: bool
) -> Result:
    """Runs what is left of it, and reports."""
    _announce(setup)
    warn_if_exposed(setup.federation, setup.strategies)
    if setup.federation.privacy is not None:
        warn_if_too_small(setup.federation, training_rows(setup))
    if not (folder / "summary.json").exists():
        with contextlib.ExitStack() as stack:
            if tensorboard:
                from steadfed._tensorboard import recording

                stack.enter_context(recording(folder / "tensorboard", setup.honest))
            launch(transport, setup, folder, device, processes)
    summary = summarise(setup, folder)
    if setup.experiment.controls and "controls" not in summary:
        from steadfed._controls import run_controls

        summary["controls"] = run_controls(
            setup, final_plan(folder), "auto" if transport == "docker" and device != "cpu" else device
        )
        storage.write_json(folder / "summary.json", summary)
    write_report([folder], folder / "report.html")
    warn(cautions(setup.federation, summary))
    return Result(folder, summary)


def load_setup(
    source: Path | Mapping[str, Any], overrides: Mapping[str, Any], import_paths: Sequence[Path] = ()
) -> Setup:
    settings, document = read_experiment(source, overrides, import_paths)
    with document.locating():
        return prepare(settings)


def default_folder(stem: str) -> Path:
    name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def create(setup: Setup, folder: Path) -> None:
    RunFolder.create(folder, setup.federation, setup.coordinator_secret)
    _record(setup, folder)


def _record(setup: Setup, folder: Path) -> None:
    storage.write_file(folder / "server.yaml", to_yaml(setup.federation.plain()))
    record_experiment(setup, folder)


def _announce(setup: Setup) -> None:
    federation = setup.federation
    events.emit(
        "prepared",
        f"{len(setup.honest)} honest and {len(setup.strategies)} Byzantine clients, {federation.rounds} rounds",
        honest=setup.honest,
        rounds=federation.rounds,
        metric=federation.headline.written(),
    )
