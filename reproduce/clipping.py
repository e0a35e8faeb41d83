"""Malinovsky, Richtárik, Horváth and Gorbunov, NeurIPS 2024: Just Clip Gradient Differences."""

from collections.abc import Sequence
from dataclasses import replace

from steadfed._trials import Outcome
from study import ATTACK, RULE, Settings, Study, percent, show, spread, table

A9A_OPTIMUM = 0.37272374686
A9A_ROWS = 32561
BATCH = 32
GOAL = 1e-6
NO_CLIP: Settings = {"method.clip": None}
EVERYONE: Settings = NO_CLIP | {"cohort.size": 20, "defence.f": 5, "defence.pre": []}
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


def _passes_to_goal(outcome: Outcome) -> str:
    """Single-row gradients of all clients, over the data's size. A difference takes two for each row."""
    for mark in outcome.curve:
        if mark.train_loss is not None and mark.train_loss - A9A_OPTIMUM < GOAL:
            differences = mark.replies.get("difference", 0)
            return f"{sum(mark.replies.values()) - differences + differences * 2 * BATCH / A9A_ROWS:.0f}"
    return "not reached"


def a9a(study: Study, _full: bool) -> None:
    study, header = replace(study, name="a9a"), ["", "round 500", "round 1,000", "round 1,500"]
    cases = {"clipping": {}, "no clipping": NO_CLIP}
    found = study.measure([case | {"evaluate_every": 500} for case in cases.values()])
    rows = [[name, *(_gaps(each, mark) for mark in range(3))] for name, each in zip(cases, found, strict=True)]
    table("a9a under shift_back: f − f*, by seed", header, rows)

    # Of lr in {0.5, 1} and p in {0.05, 0.01, 0.002}, best on seed 0. Everyone at lr 1 was tried only at this p.
    tuned = {"evaluate_every": 25, "method.lr": 1.0, "method.p": 0.01}
    small = tuned | {"cohort.full_size": 11, "rounds": 2000}
    cases = {
        "everyone, unclipped": tuned | EVERYONE | {"rounds": 800},
        "cohorts of 4, and everyone in full rounds": tuned | {"rounds": 2000},
        "cohorts of 4, and 11 in full rounds": small,
        "the same with lr = 0.5": small | {"method.lr": 0.5},
    }
    found = study.measure(list(cases.values()))
    rows = [[name, ", ".join(map(_passes_to_goal, each))] for name, each in zip(cases, found, strict=True)]
    table("a9a, sampled and not, by seed", ["", f"passes over the data until f − f* < {GOAL}"], rows)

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
        ):
            # Without clipping nothing survives shift_back, so that is no place to tune it.
            tune_on = [ATTACKS["sign_flip"], *([] if fixed else [ATTACKS["shift_back"]])]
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
    small = {"model.backbone": {"kind": "mnist_cnn", "channels": [8, 16], "widths": [64]}, "rounds": 200}
    _four_attacks(replace(study, name="cifar-clip", base={"rounds": 5000} if full else small), full)
