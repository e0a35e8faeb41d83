"""`init`'s defaults on real tables, untouched, beside a linear model at each site and under attack."""

import csv
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeCV

import steadfed
from common import measured, row, table
from steadfed._run import load_setup
from steadfed_worker.data.loading import read_site
from steadfed_worker.data.rows import Rows

Scored = list[tuple[np.ndarray, np.ndarray]]  # for each site, the truth and the predicted value or probability

ATTACKS = ["alie", {"kind": "alie", "z": -1}, "ipm", {"kind": "ipm", "scale": 100}, "mimic"]


def _pooled(metric: Callable[..., float]) -> Callable[[Scored], float]:
    return lambda sites: metric(*map(np.concatenate, zip(*sites, strict=True)))


def _by_site(metric: Callable[..., float]) -> Callable[[Scored], float]:
    return lambda sites: statistics.fmean(metric(*site) for site in sites)


@dataclass(frozen=True)
class Study:
    """With `headline`, the figure is the run's own, on its held-out rows. Otherwise the data has train/ and test/."""

    path: str
    arguments: Sequence[str]
    figures: dict[str, Callable[[Scored], float]]
    headline: str | None = None
    seeds: int = 3


STUDIES = {
    "default": Study(
        "default",
        ["--target", "default"],
        {
            "AUROC": _pooled(metrics.roc_auc_score),
            "Brier": _pooled(metrics.brier_score_loss),
            "recall at 0.5": _pooled(lambda y, p: metrics.recall_score(y, p > 0.5)),
        },
    ),
    "bookings": Study("bookings", ["--target", "avg_price_per_room"], {"R²": _pooled(metrics.r2_score)}),
    "landmine": Study("landmine", ["--target", "mine"], {"mean AUROC": _by_site(metrics.roc_auc_score)}),
    "heart": Study(
        "heart",
        ["--target", "num", "--classes", "{well: [0], ill: [1, 2, 3, 4]}"],
        {"mean accuracy": _by_site(lambda y, p: metrics.accuracy_score(y, p > 0.5))},
        headline="accuracy",
        seeds=5,
    ),
    "school": Study(
        "school.csv",
        ["--target", "score", "--client-column", "school"],
        {"mean MSE": _by_site(metrics.mean_squared_error)},
        headline="mse",
        seeds=1,
    ),
}


def _linear(train: Rows, test: Rows, *, classes: bool) -> tuple[np.ndarray, np.ndarray]:
    """On `init`'s inputs, standardised at the site. Indicators stay as they are."""
    known = np.ma.masked_invalid(train.x)
    deviation = np.where(np.abs(known).max(0).filled(0) <= 1, 1, known.std(0).filled(0))
    x, new = (
        np.nan_to_num((rows.x - known.mean(0).filled(0)) / np.where(deviation > 0, deviation, 1))
        for rows in (train, test)
    )
    if classes:
        return test.y, LogisticRegression().fit(x, train.y).predict_proba(new)[:, 1]
    return test.y, RidgeCV(np.logspace(-2, 4, 13)).fit(x, train.y).predict(new)


def _alone(study: Study, file: Path, data: Path, seed: int) -> list[float]:
    setup = load_setup(file, {"seed": seed})
    schema, sites = setup.federation.data, []
    for name, rows in setup.rows.items():
        if study.headline:
            parts = rows.take(rows.is_train), rows.take(~rows.is_train)
        else:
            parts = rows, read_site(data / "test" / f"{name}.csv", schema)
        sites.append(_linear(*parts, classes=schema.classes is not None))
    return [figure(sites) for figure in study.figures.values()]


def _federated(study: Study, file: Path, data: Path, overrides: dict[str, Any], **how: Any) -> list[float]:
    """The study's figures, and then the run's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        result = steadfed.run(file, out=Path(folder, "run"), overrides=overrides, **how)
        seconds = time.perf_counter() - began
        if study.headline:
            return [result.summary["metrics"][study.headline]["mean"], seconds]
        measured("predict", str(result.folder), str(data / "test"), "--out", f"{folder}/predicted/")
        schema, sites = load_setup(file, {}).federation.data, []
        for test in sorted((data / "test").glob("*.csv")):
            lines = list(csv.reader(Path(folder, "predicted", test.name).read_text().splitlines()))[1:]
            sites.append((read_site(test, schema).y, np.array([float(line[-1]) for line in lines])))
    return [*(figure(sites) for figure in study.figures.values()), seconds]


def main(
    device: str, folder: Path, names: Sequence[str] = tuple(STUDIES), attacks: Sequence[Any] = (None, *ATTACKS)
) -> None:
    """The runs with no attack go over gRPC, as `steadfed run` does, and are timed."""
    for name in names:
        study, data = STUDIES[name], folder / STUDIES[name].path
        if not data.exists():
            print(f"\nSkipped {name}, since there is no {data}. docs/figures.md says where it comes from.")
            continue
        table(f"{name}, over {study.seeds} seeds", ["", *study.figures, "seconds"])
        with tempfile.TemporaryDirectory() as scratch:
            file, seeds = Path(scratch, "study.yaml"), range(study.seeds)
            measured("init", str(data if study.headline else data / "train"), *study.arguments, "--out", str(file))
            alone = np.mean([_alone(study, file, data, seed) for seed in seeds], axis=0)
            row("a linear model at each site", *(f"{value:.4g}" for value in alone), "")
            count = round(len(load_setup(file, {}).honest) / 4)
            for attack in attacks:
                attackers = attack and [{"clients": count, "knowledge": "all", "summary": "huge", "attack": attack}]
                how = {"device": device, "transport": "inprocess" if attack else "grpc"}
                runs = [_federated(study, file, data, {"seed": seed, "byzantine": attackers}, **how) for seed in seeds]
                *figures, seconds = np.mean(runs, axis=0)
                row(attack or "steadfed", *(f"{value:.4g}" for value in figures), "" if attack else f"{seconds:.0f}")
