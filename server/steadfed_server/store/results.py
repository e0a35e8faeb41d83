"""What a finished run leaves behind: the shared model, and the coordinator's own summary."""

import hashlib
import statistics
from collections.abc import Mapping
from typing import Any

from steadfed_core import scaling
from steadfed_core.deferred import torch
from steadfed_core.errors import NothingTrainedError
from steadfed_core.privacy.spent import overall
from steadfed_core.settings.federation import Plan
from steadfed_core.vectors import to_bytes
from steadfed_runtime import storage
from steadfed_server.rounds.exchange import Traffic
from steadfed_server.store.progress import Progress, add_traffic
from steadfed_server.store.run_folder import MODEL, ROUNDS, SUMMARY, RunFolder, claims_by_metric, final_claims

Record = dict[str, Any]


def byte_counts(traffic: Traffic) -> Record:
    return {
        "bytes_up": sum(up for up, _ in traffic.values()),
        "bytes_down": sum(down for _, down in traffic.values()),
        "bytes_by_client": dict(sorted(traffic.items())),
    }


def median_claim(claims: dict[str, float]) -> float | None:
    return statistics.median(claims.values()) if claims else None


def _described(claims: dict[str, float]) -> Record:
    return {"median": median_claim(claims), "per_client": claims}


def write_results(
    folder: RunFolder, done: Progress, plan: Plan, shapes: Mapping[str, "torch.Size"], farewell: Traffic, counted: str
) -> Record:
    """Returns the summary. `farewell` is what moved after the last exchange."""
    if done.failed_rounds == done.round:
        raise NothingTrainedError(
            f"every round failed, so nothing was trained. {folder.path / ROUNDS} lists who was missing or "
            "rejected. Raise cohort.deadline, or lower cohort.quorum."
        )
    summary_path = folder.path / SUMMARY
    if summary_path.exists():
        return dict(storage.read_json(summary_path))
    if farewell:
        done.count(farewell)
        last = folder.last(ROUNDS)
        add_traffic(last["bytes_by_client"], farewell)
        folder.replace_last(ROUNDS, last | byte_counts(last["bytes_by_client"]))
    x = (done.best or done.state).x.cpu()
    pieces = x.split([shape.numel() for shape in shapes.values()])
    weights = {name: piece.view(shape).numpy() for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
    plan = plan if done.scaling is None else plan.with_scaling(scaling.as_scaling(done.scaling))
    storage.write_tensors(folder.path / MODEL, weights, {"plan": plan.plain()})
    claims, counts = final_claims(folder.path, folder.federation), byte_counts(done.traffic)
    summary = {
        "rounds": done.round,
        **({"best_round": done.best.round} if done.best else {}),
        "failed_rounds": done.failed_rounds,
        "seconds": done.seconds,
        "weights_sha256": hashlib.sha256(to_bytes(x)).hexdigest(),
        "parameters": len(x),
        "metric": {"name": plan.headline.name, **_described(claims["metric"])},
        **{
            key: {name: _described(scores) for name, scores in found.items()}
            for key, found in claims_by_metric(claims, plan.headline.name).items()
        },
        "train_loss": median_claim(claims["train_loss"]),
        "bytes": {
            "up": counts["bytes_up"],
            "down": counts["bytes_down"],
            "counted": counted,
            "per_client": counts["bytes_by_client"],
        },
    }
    if plan.privacy is not None:
        summary["privacy"] = overall(plan.privacy, claims["privacy"], list(done.last_accepted))
    storage.write_json(summary_path, summary)
    return summary
