"""Malinovsky, Richtárik, Horváth and Gorbunov, NeurIPS 2024: Just Clip Gradient Differences."""

import math
from collections.abc import Sequence
from dataclasses import replace

from steadfed._trials import Outcome
from study import ATTACK, RULE, Settings, Study, percent, show, spread, table

A9A_OPTIMUM = 0.37272374686
A9A_ROWS = 32561
BATCH = 32
GOAL = 1e-6
NO_CLIP: Settings = {"method.clip": None}
OVER_ROSTER: Settings = NO_CLIP | {"defence.over": "roster"}
SAMPLING: dict[str, Settings] = {
    "cohorts of 4, and 11 in full rounds": {"cohort.full_size": 11},
    "cohorts of 4, and everyone in full rounds": {},
    "everyone, unclipped": NO_CLIP | {"cohort.size": 20, "defence.f": 5, "defence.pre": []},
}
ATTACKS: dict[str, Settings] = {
    "no attack": {"byzantine": []},
    "sign_flip": {ATTACK: "sign_flip"},
    "label_flip": {ATTACK: "label_flip"},
    "alie": {ATTACK: {"kind": "alie", "z": "auto"}},
    "shift_back": {ATTACK: "shift_back"},
}


def _gaps(outcomes: Sequence[Outcome], position: int = -1) -> str:
    losses = [each.curve[position].train_loss if each.curve else None for each in outcomes]
    return ", ".join("diverged" if loss is None else f"{loss - A9A_OPTIMUM:.1e}" for loss in losses)


def _passes_to_goal(outcome: Outcome) -> float:
    """Single-row gradients of all clients, over the data's size. A difference takes two for each row."""
    for mark in outcome.curve:
        if mark.train_loss is not None and mark.train_loss - A9A_OPTIMUM < GOAL:
            differences = mark.replies.get("difference", 0)
            return sum(mark.replies.values()) - differences + differences * 2 * BATCH / A9A_ROWS
    return math.inf


def _sampled_or_not(study: Study) -> None:
    """Every way of sampling gets the same grid and rounds. The goal is a training loss, so no rows are held out."""
    study, rows = replace(study, base={"evaluate_every": 25, "rounds": 2000}), []
    grid = [{"method.lr": lr, "method.p": p} for lr in (0.5, 1.0) for p in (0.05, 0.01, 0.002)]
    for name, sampling in SAMPLING.items():
        passes = [list(map(_passes_to_goal, each)) for each in study.measure([sampling | point for point in grid])]
        rows.append([name, *(spread(each, ".0f") if max(each) < math.inf else _missed(each) for each in passes)])
    header = [f"`lr` {point['method.lr']}, `p` {point['method.p']}" for point in grid]
    table(f"a9a: passes over the data until f − f* < {GOAL}", ["", *header], rows)


def _missed(passes: Sequence[float]) -> str:
    return f"missed on {passes.count(math.inf)}"


def a9a(study: Study, _full: bool) -> None:
    study, header = replace(study, name="a9a"), ["", "round 500", "round 1,000", "round 1,500"]
    cases = {"clipping": {}, "no clipping": NO_CLIP}
    found = study.measure([case | {"evaluate_every": 500} for case in cases.values()])
    rows = [[name, *(_gaps(each, mark) for mark in range(3))] for name, each in zip(cases, found, strict=True)]
    table("a9a under shift_back: f − f*, by seed", header, rows)

    _sampled_or_not(study)

    paper, alphas = {"method.lr": 0.1, "method.cap_radius": False, "rounds": 1000, "evaluate_every": 500}, (0.1, 1, 10)
    found = study.measure([paper | {"method.clip": alpha / 10} for alpha in alphas])
    rows = [[alpha, _gaps(each, 0), _gaps(each, 1)] for alpha, each in zip(alphas, found, strict=True)]
    table("a9a with the paper's radius and lr = 0.1: f − f*, by seed", ["α", "round 500", "round 1,000"], rows)


def _four_attacks(study: Study, full: bool) -> None:
    """Two buckets have the same median and geometric median, so the second rule changes only the opening round."""
    rows, losses = [], []
    for rule in ("median", "geometric_median") if full else ("median",):
        for name, fixed, start in (
            ("clipping", {}, {"method.lr": 0.1, "method.clip": 1.0}),
            ("no clipping", NO_CLIP, {"method.lr": 0.1}),
            ("over the roster", OVER_ROSTER, {"method.lr": 0.1}),
        ):
            # An unclipped cohort never survives shift_back, so that is no place to tune it.
            tune_on = [ATTACKS["sign_flip"], *([] if fixed == NO_CLIP else [ATTACKS["shift_back"]])]
            chosen = study.climb(fixed | {RULE: rule}, start, under=tune_on)
            found = study.measure([fixed | {RULE: rule} | chosen | attack for attack in ATTACKS.values()])
            rows.append([f"{rule}, {name}", *map(percent, found), show(chosen)])
            losses.append([f"{rule}, {name}", *(spread((o.train_loss for o in each), ".2f") for each in found)])
    table(f"{study.name}: test accuracy", ["", *ATTACKS, "chosen"], rows)
    table(f"{study.name}: training loss", ["", *ATTACKS], losses)


def mnist(study: Study, full: bool) -> None:
    small = {"model.backbone": {"kind": "mnist_cnn", "channels": [8, 16], "widths": [32]}}
    _four_attacks(replace(study, name="mnist-clip", base={"rounds": 5000} if full else small), full)


def cifar(study: Study, full: bool) -> None:
    small = {"model.backbone": {"kind": "mnist_cnn", "channels": [8, 16], "widths": [64]}}
    _four_attacks(replace(study, name="cifar-clip", base={"rounds": 5000} if full else small), full)
