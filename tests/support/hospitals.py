"""Made-up hospitals' tables, and a federation trained on them by the command line."""

import csv

import numpy as np

from support.commands import command

SCRIPT = "<img src=x onerror=alert(1)>"


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def hospital(rng, count, shift=0.0):
    age, ward = rng.normal(60, 10, count).round(1), rng.choice(["north", "south", "a: b"], count)
    risk = (age - 60) / 5 + 2 * (ward == "south") - 0.7 + shift + 0.3 * rng.normal(size=count)
    outcome = np.where(risk > 0, "=ill", "well")
    numbers = rng.choice(10**6, count, replace=False)
    return [["Patient ID", "age", "ward", "note", "outcome"]] + [
        [n, a, w, f"seen {n}", o] for n, a, w, o in zip(numbers, age, ward, outcome, strict=True)
    ]


def train(folder):
    """Leaves tables/, new.csv, e.yaml, s.yaml and run/ there. Returns what `init` printed."""
    rng = np.random.default_rng(0)
    (folder / "tables").mkdir()
    for name, count in (("a", 200), ("b", 150), (SCRIPT, 100), ("tiny", 5)):
        write_csv(folder / "tables" / f"{name}.csv", [*hospital(rng, count), [1, 50, "north", "", ""]])
    write_csv(folder / "new.csv", [row[3::-1] for row in hospital(np.random.default_rng(1), 200)])
    notes = command(folder, "init", "tables", "--target", "outcome", "--out", "e.yaml", "--coordinator", "s.yaml")
    changes = ("--set", "controls=true", "--set", "rounds=100")
    command(folder, "run", "e.yaml", "--out", "run", "--transport", "inprocess", *changes)
    return notes
