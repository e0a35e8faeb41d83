"""A whole federation on this machine."""

import os
import statistics
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from steadfed._experiment.scores import describe
from steadfed._experiment.settings import Experiment, read_experiment
from steadfed._experiment.setup import Setup, prepare
from steadfed._report import write_report
from steadfed_byzantine.settings import ProtocolAttack
from steadfed_core import events, storage
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.document import Document, to_yaml
from steadfed_core.settings.federation import Plan
from steadfed_server.folder import EVALUATIONS, RunFolder, read_log, refuse_changes

TRANSPORTS = ("grpc", "inprocess", "docker")


@dataclass(frozen=True)
class Result:
    """A finished run: its folder, and the content of `summary.json` there."""

    folder: Path
    summary: dict[str, Any]


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    transport: str = "grpc",
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    device: str = "auto",
    processes: int | None = None,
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

    Raises:
        InputError: a setting or a file cannot be used.
        RunError: the run could not finish. DivergedError is one.
    """
    _check_arguments(transport, device, processes)
    source = experiment if isinstance(experiment, Mapping) else Path(experiment)
    if resume and out is None:
        raise InputError("resuming needs the run's folder. Pass it as --out.")
    folder = (
        default_folder(source.stem if isinstance(source, Path) else "run") if out is None else Path(out)
    ).absolute()
    setup = load_setup(source, overrides or {})
    if transport == "inprocess":
        _check_needs_no_network(setup)
    if resume:
        _check_resumable(setup, folder)
    else:
        _create(setup, folder)
    _announce(setup)
    if not (folder / "summary.json").exists():
        with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
            _launch(transport, setup, folder, Path(scratch), device, processes)
    summary = _summarise(setup, folder)
    if setup.experiment.controls and "controls" not in summary:
        from steadfed._controls import run_controls

        plan = Plan.model_validate(storage.read_tensors(folder / "model.safetensors")[1]["plan"])
        summary["controls"] = run_controls(
            setup, plan, "auto" if transport == "docker" and device == "cuda" else device
        )
        storage.write_json(folder / "summary.json", summary)
    write_report([folder], folder / "report.html")
    return Result(folder, summary)


def load_setup(source: Path | Mapping[str, Any], overrides: Mapping[str, Any]) -> Setup:
    settings, document = read_experiment(source, overrides)
    with document.locating():
        return prepare(settings)


def default_folder(stem: str) -> Path:
    name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _check_arguments(transport: str, device: str, processes: int | None) -> None:
    if transport not in TRANSPORTS:
        raise InputError(f"the transport is {transport!r}, but should be one of {listing(TRANSPORTS)}.")
    if processes is not None and processes < 1:
        raise InputError(f"processes is {processes}, but should be 1 or more.")
    if transport == "docker":
        from steadfed._launch.containers import connect

        connect().close()
    if device not in ("auto", "cpu") and (transport, device) != ("docker", "cuda"):
        from steadfed_core.devices import choose_device

        choose_device(device)


def _check_needs_no_network(setup: Setup) -> None:
    if rogue := [each.attack.kind for each in setup.strategies.values() if isinstance(each.attack, ProtocolAttack)]:
        raise InputError(f"the attack {rogue[0]} is on the protocol, so it needs a network. Use --transport grpc.")
    if setup.links:
        events.warn("note", "the inprocess transport has no links, so the network block has no effect")


def _create(setup: Setup, folder: Path) -> None:
    RunFolder.create(folder, setup.federation, setup.coordinator_secret)
    storage.write_json(folder / "data.json", {"sha256": setup.data_digest()})
    storage.write_file(folder / "server.yaml", to_yaml(setup.federation.plain()))
    storage.write_file(folder / "experiment.yaml", to_yaml(setup.experiment.plain()))


def _check_resumable(setup: Setup, folder: Path) -> None:
    if not (folder / "experiment.yaml").exists():
        raise InputError(f"{folder} holds no run to resume. Check --out, or leave out --resume.")
    old, new = (Document.read(folder / "experiment.yaml").validate(Experiment).plain(), setup.experiment.plain())
    for key in ("path", "test_path"):  # the data may move, as long as it stays the same
        old["data"][key] = new["data"].get(key)
    refuse_changes(folder, old | {"controls": new["controls"]}, new)  # they may be added to a finished run
    if storage.read_json(folder / "data.json")["sha256"] != setup.data_digest():
        raise InputError(f"cannot resume {folder}: the data in data.path has changed. Restore it, or start a new run.")


def _announce(setup: Setup) -> None:
    federation = setup.federation
    events.emit(
        "prepared",
        f"{len(setup.honest)} honest and {len(setup.strategies)} Byzantine clients, {federation.rounds} rounds",
        honest=setup.honest,
        rounds=federation.rounds,
        metric=federation.data.metric,
    )


def _launch(transport: str, setup: Setup, folder: Path, scratch: Path, device: str, count: int | None) -> None:
    if transport == "inprocess":
        from steadfed._launch import inprocess

        inprocess.launch(setup, folder, scratch, device)
    elif transport == "docker":
        from steadfed._launch import containers

        containers.launch(setup, folder, scratch, device, count)
    else:
        from steadfed._launch import processes

        processes.launch(setup, folder, scratch, device, count)


def _summarise(setup: Setup, folder: Path) -> dict[str, Any]:
    """Only the lab knows who attacked, so only it can narrow the coordinator's summary to the honest."""
    summary = storage.read_json(folder / "summary.json")
    (claims,) = read_log(folder / EVALUATIONS, last_only=True)
    scores = {name: claims["metric"][name] for name in setup.honest if name in claims["metric"]}
    losses = [claims["train_loss"][name] for name in setup.honest if name in claims["train_loss"]]
    unreported = [name for name in setup.honest if name not in claims["train_loss"]]
    summary["metric"] = describe(setup.federation.data.metric, scores) | {"unreported": unreported}
    summary["train_loss"] = statistics.fmean(losses) if losses else None
    summary["byzantine"] = list(setup.strategies)
    storage.write_json(folder / "summary.json", summary)
    return summary
