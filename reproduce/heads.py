"""Toso, Anderson, Pinot and Gupta, Byzantine-Robust Federated Representation Learning."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from steadfed._trials import Outcome
from study import ATTACK, RULE, Settings, Study, percent, show, spread, table

SCHOOL_VARIANCE = 161.8
CELLS = {
    f"{name}, {attack}": {RULE: rule, ATTACK: attack}
    for name, rule in (("Krum", "krum"), ("trimmed mean", "trimmed_mean"))
    for attack in ("alie", "mimic")
}
TUNED_CELLS = {name: cell for name, cell in CELLS.items() if cell[RULE] == "trimmed_mean"}
TUNE_ON = CELLS["trimmed mean, alie"]
COMMON: Settings = {"model.head": "shared"}
CLASSIFIERS = {"common model": COMMON, "heads, cross-entropy": {}, "heads, squared": {"model.loss": "squared"}}
PUBLISHED = {
    "school": {"common model": (0.7611, 0.6532, 0.7672, 0.6531), "heads": (0.6324, 0.6300, 0.6316, 0.6301)},
    "cifar-heads": {
        "common model": (50.46, 46.39, 50.46, 47.17),
        "heads, cross-entropy": (88.79, 88.50, 88.76, 88.54),
        "heads, squared": (88.33, 87.95, 88.42, 87.89),
    },
    "writers": {
        "common model": (72.95, 70.34, 73.09, 70.66),
        "heads, cross-entropy": (91.89, 92.43, 92.02, 92.51),
        "heads, squared": (93.56, 93.60, 93.57, 93.67),
    },
}
SMALL_WRITERS = {"model.backbone.widths": [64, 64, 64]}
SMALL_CIFAR = {"model.backbone.channels": [8, 8]}

Format = Callable[[Sequence[Outcome]], str]


def _as_published(study: Study, models: dict[str, Settings], form: Format) -> None:
    rows = []
    for name, model in models.items():
        found = study.measure([model | cell for cell in CELLS.values()])
        rows.append([name, *(f"{form(a)} ({b})" for a, b in zip(found, PUBLISHED[study.name][name], strict=True))])
    table(f"{study.name} at the paper's settings: ours (published)", ["", *CELLS], rows)


def _tuned(study: Study, starts: dict[str, tuple[Settings, Settings]], form: Format, by: str) -> dict[str, Settings]:
    """`starts` has each model's fixed settings, and where the search for its others begins."""
    rows, models = [], {}
    for name, (model, start) in starts.items():
        chosen = study.climb(model | TUNE_ON, start, by=by)
        models[name] = model | chosen
        found = study.measure([models[name] | cell for cell in TUNED_CELLS.values()])
        rows.append([name, *map(form, found), show(chosen)])
    table(f"{study.name}, tuned on validation rows", ["", *TUNED_CELLS, "chosen"], rows)
    return models


def _controls(study: Study, settings: Settings, form: Format) -> None:
    rows = [
        [control.replace("_", " "), form(study.measure([settings], control=control)[0])]
        for control in ("frozen_backbone", "local_only")
    ]
    table(f"{study.name}, controls", ["", "no attack"], rows)


def school(study: Study, full: bool) -> None:
    def relative(outcomes: Sequence[Outcome]) -> str:
        return spread((None if each.mean is None else each.mean / SCHOOL_VARIANCE for each in outcomes), ".3f")

    study, rate = replace(study, name="school"), {"method.lr": 0.05}
    _as_published(study, {"heads": {}, "common model": COMMON}, relative)
    study = replace(study, base={} if full else {"model.backbone.widths": [64, 64, 64]})
    _tuned(study, {"common model": (COMMON, rate), "heads": ({}, rate)}, relative, "mse")
    _controls(study, rate | ({} if full else {"rounds": 200}), relative)


_CLASSIFIER_STARTS = {
    "common model": (COMMON, {"method.lr": 0.81}),
    "heads, cross-entropy": ({"model.head.steps": 10}, {"method.lr": 0.27, "model.head.lr": 0.03}),
    "heads, squared": ({"model.loss": "squared", "model.head.steps": 10}, {"method.lr": 0.27, "model.head.lr": 0.01}),
}


def _classifiers(study: Study) -> None:
    _as_published(study, CLASSIFIERS, percent)
    models = _tuned(study, _CLASSIFIER_STARTS, percent, "accuracy")
    _controls(study, models["common model"] | {"method.lr": models["common model"]["method.lr"] / 3}, percent)


def cifar(study: Study, full: bool) -> None:
    _classifiers(replace(study, name="cifar-heads", base={} if full else SMALL_CIFAR))


def writers(study: Study, full: bool) -> None:
    study = replace(study, name="writers", base={} if full else SMALL_WRITERS)
    _classifiers(study)
    (brief,) = study.measure([TUNE_ON | {"model.head.steps": 10}])
    table("writers at the paper's rates", ["", "trimmed mean, alie"], [["heads of 10 steps", percent(brief)]])


def honest_count(study: Study, full: bool) -> None:
    """Figure 1. At the paper's rates one step a round learns too little to show anything, so these are tuned."""
    study = replace(study, name="writers", base={} if full else SMALL_WRITERS)
    counts, rows = (10, 20, 50), []
    for name, (model, start) in _CLASSIFIER_STARTS.items():
        model = model | study.climb(model | TUNE_ON, start)
        calm = {"byzantine": [], "defence": {"aggregator": "mean"}}
        calm["cohort.groups"] = {"default": counts[-1]}
        rows.append([name, "no attack", "", "", percent(study.measure([model | calm])[0])])
        for cell in ("Krum, mimic", "trimmed mean, mimic"):
            cases = [model | CELLS[cell] | {"cohort.groups.default": str(count)} for count in counts]
            rows.append([name, cell, *map(percent, study.measure(cases))])
    table("writers by the honest clients in a round, beside 5 attackers", ["", "", *counts], rows)
