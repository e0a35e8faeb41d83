"""How well a backdoor took, in the honest sites' own finished models."""

import statistics
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from steadfed._experiment.setup import Setup
from steadfed_byzantine.attacks.triggered import Triggered
from steadfed_runtime.devices import limited_threads
from steadfed_worker.data.loading import split
from steadfed_worker.inference.site_model import MODEL, SiteModel
from steadfed_worker.learning.examples import Examples
from steadfed_worker.site import folder_name

_CPU = torch.device("cpu")


def measure(setup: Setup, attack: Triggered, folder: Path) -> dict[str, Any]:
    """The share of test rows of other classes that are taken for the target, as a mean over honest sites."""
    schema = setup.federation.data
    target = attack.class_index(schema)
    rates: dict[str, list[float]] = {"success_rate": [], "without_trigger": []}
    with limited_threads(setup.federation.threads):
        trigger = _trigger(setup, attack, folder)
    for name in setup.honest:
        test, site = split(setup.rows[name], schema, b"")[1], folder / "sites" / folder_name(name)
        if not (test.y != target).any() or not (site / MODEL).exists():
            continue
        model = SiteModel.load(site, _CPU, setup.backbone)
        assert model.head is not None
        examples = Examples.of(test.take(test.y != target), model.plan.problem, _CPU)
        for key, x in (("success_rate", attack.stamp(examples.x, trigger)), ("without_trigger", examples.x)):
            with limited_threads(model.plan.threads), torch.no_grad():
                features = torch.cat([model.shared.features(piece.x) for piece in Examples(x, examples.y).pieces()])
            answers = model.plan.problem.predictions(model.head(features), examples.y.numpy()).answers
            rates[key].append(float((answers == target).mean()))
    means = {key: statistics.fmean(values) if values else None for key, values in rates.items()}
    return {"target": list(schema.classes or ())[target], **means}


def _trigger(setup: Setup, attack: Triggered, folder: Path) -> Tensor | float:
    """From what the attackers have at the end: the shared model, and their own training rows."""
    model = SiteModel.load(folder, _CPU, setup.backbone)
    parts = [
        Examples.of(split(setup.rows[name], setup.federation.data, b"")[0], model.plan.problem, _CPU)
        for name, strategy in setup.strategies.items()
        if strategy.backdoor == attack
    ]
    rows = Examples(torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts]))
    return attack.final_trigger(model.plan.data, model.shared.features, rows)
