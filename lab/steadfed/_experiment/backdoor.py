"""How often a backdoor works on the honest sites' own finished models."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steadfed._experiment.setup import Setup
from steadfed_byzantine.attacks.triggered import Triggered
from steadfed_runtime.devices import limited_threads
from steadfed_worker.data.loading import split
from steadfed_worker.data.rows import Rows
from steadfed_worker.inference.site_model import MODEL, SiteModel
from steadfed_worker.learning.examples import Examples
from steadfed_worker.site import folder_name

_CPU = torch.device("cpu")


def measure(setup: Setup, attack: Triggered, folder: Path) -> dict[str, Any]:
    """The share of test rows of other classes that are taken for the target, as a mean over honest sites."""
    schema = setup.federation.data
    target, found = attack.class_index(schema), []
    with limited_threads(setup.federation.threads):
        trigger = final_trigger(setup, attack, folder)
        for name in setup.honest:
            test, site = split(setup.rows[name], schema, b"")[1], folder / "sites" / folder_name(name)
            if (test.y != target).any() and (site / MODEL).exists():
                found.append(rates(SiteModel.load(site, _CPU, setup.backbone), test, attack, trigger))
    hit, anyway = map(statistics.fmean, zip(*found, strict=True)) if found else (None, None)
    return {"target": list(schema.classes or ())[target], "success_rate": hit, "without_trigger": anyway}


def rates(model: SiteModel, test: Rows, attack: Triggered, trigger: Tensor | float) -> tuple[float, float]:
    """One site's, with the trigger and without it. Its safety net counts, if it has one."""
    target, scaling = attack.class_index(model.plan.data), model.plan.data.input_scaling
    test = test.take(test.y != target)
    clean = Examples.of(test, model.plan.problem, _CPU).x
    stamped = attack.stamp(clean, trigger)
    raw = stamped.double().numpy()
    if scaling is not None:
        shape = (-1, *[1] * (raw.ndim - 2))
        raw = raw * np.reshape(scaling.deviation, shape) + np.reshape(scaling.mean, shape)

    def rate(scores: Tensor) -> float:
        return float((model.problem.predictions(scores, test.y).answers == target).mean())

    unscaled = np.where((stamped == clean).numpy(), test.x, raw)
    return rate(model.scores(unscaled, stamped)), rate(model.scores(test.x, clean))


def final_trigger(setup: Setup, attack: Triggered, folder: Path) -> Tensor | float:
    """From what the attackers have at the end: the shared model, and their own training rows."""
    model = SiteModel.load(folder, _CPU, setup.backbone)
    parts = [
        Examples.of(split(setup.rows[name], setup.federation.data, b"")[0], model.plan.problem, _CPU)
        for name, strategy in setup.strategies.items()
        if strategy.backdoor == attack
    ]
    rows = Examples(torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts]))
    return attack.final_trigger(model.plan.data, model.shared.features, rows)
