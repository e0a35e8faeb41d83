"""Runs one trial in this process."""

import json
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from steadfed._experiment.scores import describe, final_plan, of_honest, summarise
from steadfed._experiment.settings import read_experiment
from steadfed._experiment.setup import Setup, prepare
from steadfed._launch import launch
from steadfed._trials.parcel import Parcel
from steadfed._trials.trial import Mark, Outcome, Trial
from steadfed_core.errors import DivergedError, InputError, NothingTrainedError, RunError
from steadfed_runtime import cards, events
from steadfed_runtime.memory import explaining_memory
from steadfed_server.store.run_folder import EVALUATIONS, ROUNDS, RunFolder, read_log

_last: dict[str, Setup] = {}  # this process's latest setup, by what decides its rows


def execute(text: str, turn: int = 0, packed: bytes | None = None) -> str:
    """From a Trial to an Outcome or an error, all as JSON. Processes with different `turn`s take different cards.

    With a `packed` Parcel, it reads none of the files that the trial names.
    """
    trial, began = Trial.model_validate_json(text), time.perf_counter()
    try:
        with events.muted(), tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
            if trial.transport != "docker":
                trial = trial.model_copy(update={"device": cards.find(trial.device, turn).name})
            with explaining_memory():
                setup = set_up(trial) if packed is None else _set_up_from(Parcel.unpack(packed), trial, Path(scratch))
                outcome = _outcome(trial, replace(setup, resumable=False), Path(scratch, "run"))
    except DivergedError:
        outcome = Outcome(diverged=True)
    except NothingTrainedError:
        outcome = Outcome()
    except (InputError, RunError) as error:
        return json.dumps({"error": str(error), "bad_input": isinstance(error, InputError)})
    return outcome.model_copy(update={"seconds": time.perf_counter() - began}).model_dump_json()


def set_up(trial: Trial) -> Setup:
    """The trials of a seed come one after another, so the data is read and dealt out once for them."""
    experiment, document = read_experiment(trial.experiment, {}, trial.import_paths)
    key = trial.rows_key
    like = _last.pop(key, None)
    _last.clear()
    with document.locating():
        _last[key] = prepare(experiment, like)
    return _last[key]


def _set_up_from(parcel: Parcel, trial: Trial, scratch: Path) -> Setup:
    trial = parcel.lay_out(trial, scratch)
    experiment, document = read_experiment(trial.experiment, {}, trial.import_paths)
    with document.locating():
        return prepare(experiment, Setup(experiment, parcel.federation, parcel.rows, {}, {}))


def _outcome(trial: Trial, setup: Setup, folder: Path) -> Outcome:
    if trial.validation:
        from steadfed._controls.validation import for_validation

        setup = for_validation(setup)
    if trial.control is not None:
        return _control(trial, setup, folder)
    RunFolder.create(folder, setup.federation, setup.coordinator_secret)
    launch(trial.transport, setup, folder, trial.device, trial.processes)
    summary = summarise(setup, folder)
    return Outcome(
        mean=summary["metric"]["mean"],
        worst=summary["metric"]["worst"],
        constant=summary["constant"][setup.federation.headline.name]["mean"],
        train_loss=summary["train_loss"],
        backdoor_success=summary.get("backdoor", {}).get("success_rate"),
        failed_rounds=summary["failed_rounds"],
        bytes=summary["bytes"]["up"] + summary["bytes"]["down"],
        curve=_curve(setup, folder),
    )


def _curve(setup: Setup, folder: Path) -> list[Mark]:
    losses = {each["round"]: of_honest(setup, each)["train_loss"] for each in read_log(folder / EVALUATIONS)}
    marks, replies = [], Counter[str]()
    for record in read_log(folder / ROUNDS):
        replies[record["kind"]] += len(record["cohort"])
        if record["round"] in losses:
            marks.append(Mark(round=record["round"], train_loss=losses[record["round"]], replies=dict(replies)))
    return marks


def _control(trial: Trial, setup: Setup, folder: Path) -> Outcome:
    from steadfed._controls import alone
    from steadfed_runtime.devices import choose_device, limited_threads

    brief = replace(setup, federation=setup.federation.model_copy(update={"rounds": 1}))  # to agree on the scaling
    RunFolder.create(folder, brief.federation, brief.coordinator_secret)
    launch("inprocess", brief, folder, trial.device, None)
    plan, control = final_plan(folder), alone.local_only if trial.control == "local_only" else alone.frozen_backbone
    with limited_threads(plan.threads):
        found = describe(plan.headline, control(setup, plan, choose_device(trial.device)))
    return Outcome(mean=found["mean"], worst=found["worst"])
