"""How well a backdoor took, in the honest sites' own finished models."""

import statistics
from pathlib import Path
from typing import Any

import torch

from steadfed._experiment.setup import Setup
from steadfed_byzantine.attacks import Backdoor
from steadfed_runtime.devices import limited_threads
from steadfed_worker.data.loading import split
from steadfed_worker.inference.site_model import MODEL, SiteModel
from steadfed_worker.learning.examples import Examples
from steadfed_worker.site import folder_name


def measure(setup: Setup, attack: Backdoor, folder: Path) -> dict[str, Any]:
    """The share of test rows of other classes that are taken for the target, as a mean over honest sites."""
    schema, device = setup.federation.data, torch.device("cpu")
    target = attack.class_index(schema)
    rates: dict[str, list[float]] = {"success_rate": [], "without_trigger": []}
    for name in setup.honest:
        test, site = split(setup.rows[name], schema, b"")[1], folder / "sites" / folder_name(name)
        if not (test.y != target).any() or not (site / MODEL).exists():
            continue
        model = SiteModel.load(site, device, setup.backbone)
        assert model.head is not None
        examples = Examples.of(test.take(test.y != target), model.plan.problem, device)
        for key, x in (("success_rate", attack.stamp(examples.x)), ("without_trigger", examples.x)):
            with limited_threads(model.plan.threads), torch.no_grad():
                features = torch.cat([model.shared.features(piece.x) for piece in Examples(x, examples.y).pieces()])
            answers = model.plan.problem.predictions(model.head(features), examples.y.numpy()).answers
            rates[key].append(float((answers == target).mean()))
    means = {key: statistics.fmean(values) if values else None for key, values in rates.items()}
    return {"target": list(schema.classes or ())[target], **means}
