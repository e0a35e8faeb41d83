"""The scores of a rehearsal. Under `privacy` the coordinator hears only noisy ones, but the lab holds the sites too."""

from pathlib import Path
from typing import Any

from steadfed._experiment.setup import Setup
from steadfed_server.store.run_folder import final_claims
from steadfed_worker.privacy.record import Record
from steadfed_worker.site import folder_name


def final_scores(setup: Setup, folder: Path) -> dict[str, Any]:
    """As `final_claims`. A private site's are the exact ones of its own model, from its folder."""
    federation = setup.federation
    claims = final_claims(folder, federation)
    if federation.privacy is None:
        return claims
    found = {name: Record.read(folder / "sites" / folder_name(name)) for name in setup.honest}
    records = {name: record for name, record in found.items() if record and record.train_loss is not None}

    def by_metric(sites: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        names = [metric.name for metric in federation.measured]
        return {key: {name: own[key] for name, own in sites.items() if key in own} for key in names}

    metrics = by_metric({name: record.metrics for name, record in records.items()})
    return claims | {
        "metric": metrics[federation.headline.name],
        "metrics": metrics,
        "constant": by_metric({name: record.constant for name, record in records.items()}),
        "train_loss": {name: record.train_loss for name, record in records.items()},
    }
