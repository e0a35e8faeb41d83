"""docs/consortium.md as it is written, with the four heart hospitals in network namespaces of their own."""

import contextlib
import csv
import os
import re

import pytest

from support.commands import command
from support.consortium import Consortium
from support.docs import WITH_STEADFED, blocks
from support.hospitals import write_csv
from support.namespaces import namespaces
from support.processes import Processes
from support.waiting import eventually

SITES = ("cleveland", "hungarian", "switzerland", "va")
CLASSES = "{well: [0], ill: [1, 2, 3, 4]}"
FOLDS = [int(digit) for digit in os.environ.get("STEADFED_FOLDS", "0")]  # 01234 predicts every patient once


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def follow_the_guide(folder, machines, processes):
    tokens, lasting = {}, []

    for place, commands in blocks("consortium.md"):
        stays, started = place.endswith("left running"), []
        for name in SITES if place.startswith("each site") else ["hub"]:
            if place.endswith("once it hears of the study"):
                study = commands.split()[-1]
                eventually(lambda name=name, study=study: study in command(folder / name, "site", "list", "state"))
            script = f"cd {name}\n{WITH_STEADFED}{'exec ' * stays}{commands.replace('TOKEN', tokens.get(name, ''))}"
            started.append(processes.start(script, program=["ip", "netns", "exec", machines[name], "bash", "-euc"]))
        if stays:
            lasting += started
            for role in started:
                role.until(lambda role=role: re.search("the hub is up|is connected to", role.output), 900)
        else:
            outputs = [each.wait(seconds=900) for each in started]
            tokens = dict(zip(SITES, outputs[0].splitlines(), strict=True)) if "invite" in commands else tokens
    assert len(lasting) == 5
    assert not any(role.ended for role in lasting)


def count_right(site, predictions):
    truth = [row[-1] != "0" for row in rows_of(site / "new-patients.csv")[1:]]
    header, *rows = rows_of(site / predictions)
    return sum((row[header.index("prediction")] == "ill") == ill for row, ill in zip(rows, truth, strict=True))


def in_namespaces(folder, processes):
    with namespaces(folder, SITES) as machines, contextlib.closing(processes):
        follow_the_guide(folder, machines, processes)
    assert all((folder / site / "state/studies/pulse/model.safetensors").exists() for site in SITES)


def on_loopback(folder, processes):
    """The guide's first study, at a third of the cost."""
    with contextlib.closing(processes):
        hub = Consortium(processes)
        for site in SITES:
            own = ("--data", f"{site}/patients.csv", "--state", f"{site}/state", "--policy", "auto.yaml")
            processes.start("join", hub.invite(site), *own, "--log", "json").event("connected")
        hub.command("hub", "draft", "hub", "--target", "num", "--classes", CLASSES, "--out", "heart.yaml")
        hub.command("hub", "submit", "hub", "heart.yaml", "--name", "heart")
        hub.wait("heart", seconds=900)
    for site in SITES:
        command(folder / site, "predict", "state/studies/heart", "new-patients.csv", "--out", "predictions.csv")


def one_fold(folder, fold, shared):
    """How many of a fifth of the patients the consortium gets right, how many `init` and `run` do, and of how many."""
    (folder / "tables").mkdir(parents=True)
    patients = 0
    for site in SITES:
        (folder / site).mkdir()
        header, *rows = rows_of(shared / f"data/heart/{site}.csv")
        for path in (folder / site / "patients.csv", folder / f"tables/{site}.csv"):
            write_csv(path, [header, *(row for number, row in enumerate(rows) if number % 5 != fold)])
        write_csv(folder / site / "new-patients.csv", [header, *rows[fold::5]])
        patients += len(rows[fold::5])
    (on_loopback if fold else in_namespaces)(folder, Processes(folder))
    command(folder, "init", "tables", "--target", "num", "--classes", CLASSES, "--out", "lab.yaml")
    command(folder, "run", "lab.yaml", "--out", "run", "--transport", "inprocess")
    for site in SITES:
        command(folder, "predict", f"run/sites/{site}", f"{site}/new-patients.csv", "--out", f"{site}/lab.csv")
    right = [sum(count_right(folder / site, file) for site in SITES) for file in ("predictions.csv", "lab.csv")]
    print(f"fold {fold}: right of {patients}, the consortium and init and run: {right}")
    return *right, patients


@pytest.mark.timeout(1800 * len(FOLDS))
def test_from_nothing_to_predictions(tmp_path, shared):
    folds = [one_fold(tmp_path / str(fold), fold, shared) for fold in FOLDS]
    consortium, laboratory, patients = map(sum, zip(*folds, strict=True))
    print(f"right of {patients}: the consortium {consortium}, init and run {laboratory}")
    # The two hold out different test rows and draw different batches, which one fold's 186 patients show.
    assert consortium >= laboratory - patients * (0.01 if len(FOLDS) == 5 else 0.06)
