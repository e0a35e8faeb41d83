"""Backdoors on the writers, against the reputation and against what a site can do by itself."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from common import row, table
from steadfed._experiment.backdoor import final_trigger, rates
from steadfed._experiment.setup import Setup
from steadfed_core.methods.values import Point
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.data.loading import split
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import Site, folder_name
from writers import SEEDS, trained

CPU = torch.device("cpu")
OPTIMISED = {"kind": "optimised_backdoor"}
CASES = [
    ("backdoor", False),
    ("backdoor", True),
    (OPTIMISED, False),
    (OPTIMISED, True),
    (OPTIMISED | {"offset": 11}, True),
    (OPTIMISED | {"boost": 0}, False),
]


def measure(setup: Setup, folder: Path) -> list[float]:
    """The success rate and the accuracy in %: by itself, with the net, inoculated, and with both.

    Inoculation changes no round, so the sites only repeat their last task for it.
    """
    attack, final = next(iter(setup.strategies.values())).backdoor, SiteModel.load(folder, CPU)
    assert attack is not None
    trigger, found = final_trigger(setup, attack, folder), []
    plan = final.plan.model_copy(update={"model": final.plan.model.model_copy(update={"inoculate": True})})
    resources = SharedResources(plan, CPU)
    for name in setup.honest:
        train, test = split(setup.rows[name], setup.federation.data, b"")
        with tempfile.TemporaryDirectory() as again:
            client = Client(
                Site(name, None, Path(again), b"", durable=False, resumable=False), resources, (train, test)
            )
            client.evaluate(pb.Task(round=setup.federation.rounds, kind=pb.FINAL), Point(final.shared.x))
            kept = [SiteModel.load(each, CPU) for each in (folder / "sites" / folder_name(name), Path(again))]
        found.append([])
        for model in (each for blend in kept for each in (replace(blend, shared=final.shared, blend=None), blend)):
            accuracy = (model.scores(test.x).argmax(dim=1).numpy() == test.y).mean()
            found[-1] += [100 * rates(model, test, attack, trigger)[0], 100 * accuracy]
    return [statistics.fmean(column) for column in zip(*found, strict=True)]


def main(device: str, data: Path) -> None:
    columns = ["federated model", "safety_net", "inoculate", "both"]
    table("writers-sparse: success rate (clean accuracy) in %", ["10 attackers of 50", "reputation", *columns])
    for attack, reputation in CASES:
        attackers, runs = [{"clients": 10, "knowledge": "all", "attack": attack}], []
        for seed in SEEDS:
            settings = {"model.safety_net": True, "defence.reputation": reputation, "byzantine": attackers}
            with trained("writers-sparse", data, device, settings | {"seed": seed}) as (setup, folder):
                runs.append(measure(setup, folder))
        means = [statistics.fmean(column) for column in zip(*runs, strict=True)]
        row(attack, reputation, *(f"{means[i]:.0f} ({means[i + 1]:.1f})" for i in range(0, len(means), 2)))
