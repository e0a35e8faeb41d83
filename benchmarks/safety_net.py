"""The safety net on the writers, when 60% attack."""

import statistics
from dataclasses import replace
from pathlib import Path

import torch

from common import row, table
from steadfed._experiment.setup import Setup
from steadfed_worker.data.loading import split
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.site import folder_name
from writers import SEEDS, trained

ATTACKS = [{"kind": "ipm", "scale": 100}, {"kind": "alie", "z": -1}]


def measure(setup: Setup, folder: Path) -> list[float]:
    """Means over the honest sites: the accuracy with the net, alone and federated; and the federated model's weight."""
    found, cpu = [], torch.device("cpu")
    shared = SiteModel.load(folder, cpu).shared
    for name in setup.honest:
        test = split(setup.rows[name], setup.federation.data, b"")[1]
        kept = SiteModel.load(folder / "sites" / folder_name(name), cpu)
        assert kept.blend is not None
        federated = replace(kept, shared=shared, blend=None)
        scores = kept.scores(test.x), kept.blend.alone.estimates(test.x), federated.scores(test.x)
        found.append([*(100 * (each.argmax(dim=1).numpy() == test.y).mean() for each in scores), kept.blend.weight])
    return [statistics.fmean(column) for column in zip(*found, strict=True)]


def main(device: str, data: Path) -> None:
    columns = ["with the net", "training alone", "federated model by itself", "worst seed, less alone", "weight"]
    table("writers-sparse: honest sites' mean accuracy", ["60 attackers of 100", *columns])
    for attack in ATTACKS:
        attackers, runs = [{"clients": 60, "knowledge": "all", "attack": attack}], []
        for seed in SEEDS:
            settings = {"model.safety_net": True, "seed": seed, "byzantine": attackers}
            with trained("writers-sparse", data, device, settings) as (setup, folder):
                runs.append(measure(setup, folder))
        *means, weight = map(statistics.fmean, zip(*runs, strict=True))
        worst = min(kept - alone for kept, alone, *_ in runs)
        row(attack, *(f"{mean:.1f}" for mean in means), f"{worst:+.2f}", f"{weight:.2f}")
