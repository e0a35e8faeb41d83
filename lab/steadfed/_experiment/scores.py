"""Sums up the honest clients' test metrics."""

import statistics
from pathlib import Path
from typing import Any

from steadfed._experiment.own_scores import final_scores
from steadfed._experiment.setup import Setup
from steadfed._standing import final_standings
from steadfed_core.metrics import Metric
from steadfed_core.settings.federation import Plan
from steadfed_runtime import storage
from steadfed_server.store.run_folder import claims_by_metric


def describe(metric: Metric, scores: dict[str, float]) -> dict[str, Any]:
    return {
        "name": metric.name,
        "mean": statistics.fmean(scores.values()) if scores else None,
        "worst": metric.worst(scores.values()),
        "per_client": scores,
    }


def of_honest(setup: Setup, claims: dict[str, Any]) -> dict[str, Any]:
    """The metrics and `train_loss` of one evaluation."""
    federation = setup.federation

    def honest(metric: Metric, claimed: dict[str, float]) -> dict[str, Any]:
        return describe(metric, {name: claimed[name] for name in setup.honest if name in claimed})

    losses = [claims["train_loss"][name] for name in setup.honest if name in claims["train_loss"]]
    unreported = [name for name in setup.honest if name not in claims["train_loss"]]
    return {
        "metric": honest(federation.headline, claims["metric"]) | {"unreported": unreported},
        **{
            key: {metric.name: honest(metric, found.get(metric.name, {})) for metric in federation.measured}
            for key, found in claims_by_metric(claims, federation.headline.name).items()
        },
        "train_loss": statistics.fmean(losses) if losses else None,
    }


def summarise(setup: Setup, folder: Path) -> dict[str, Any]:
    """Only the lab knows who attacked, so only it can narrow the coordinator's summary to the honest."""
    claims = final_scores(setup, folder)
    summary = storage.read_json(folder / "summary.json") | of_honest(setup, claims)
    summary["byzantine"] = list(setup.strategies)
    summary["beats_constant"] = final_standings(setup.federation, summary)[0].beats_constant
    if backdoors := [each.backdoor for each in setup.strategies.values() if each.backdoor is not None]:
        from steadfed._experiment import backdoor

        summary["backdoor"] = backdoor.measure(setup, backdoors[0], folder)
    storage.write_json(folder / "summary.json", summary)
    return summary


def final_plan(folder: Path) -> Plan:
    """A finished run's plan, with the scaling that its sites agreed on."""
    return Plan.model_validate(storage.read_tensors(folder / "model.safetensors")[1]["plan"])
