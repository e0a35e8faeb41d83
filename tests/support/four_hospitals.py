"""What cluster.md's consortium recipes expect in their folder, and what they must leave there."""

import csv
import shutil
from pathlib import Path

import numpy as np

from support.hospitals import write_csv

SITES = ("cleveland", "hungarian", "switzerland", "va")
_HEART = Path(__file__).parents[3] / "shared/data/heart"


def write_tables(folder):
    """The real ones if they lie beside the checkout, and otherwise made-up ones."""
    (folder / "tables").mkdir()
    rng = np.random.default_rng(0)
    for site in SITES:
        path = folder / f"tables/{site}.csv"
        if _HEART.is_dir():
            shutil.copyfile(_HEART / path.name, path)
        else:
            age, pulse = rng.normal(55, 9, 200).round(), rng.normal(140, 25, 200).round()
            grade = ((age - 55) / 9 - (pulse - 140) / 25 > 0) * rng.integers(1, 5, 200)
            write_csv(path, [("age", "thalach", "num"), *zip(age, pulse, grade, strict=True)])


def all_connected(status):
    return {name for name, site in status["sites"].items() if site["connected"]} == set(SITES)


def accuracy_at_cleveland(folder):
    """On all its rows, by predictions.csv. The constant answer gets about 0.54."""
    rows, answers = (
        csv.DictReader((folder / name).read_text().splitlines()) for name in ("tables/cleveland.csv", "predictions.csv")
    )
    pairs = zip(rows, answers, strict=True)
    return np.mean([(row["num"] == "0") == (answer["prediction"] == "well") for row, answer in pairs])
