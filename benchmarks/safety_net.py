"""The safety net on the writers: with no attackers, and with 60%."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import steadfed
from common import HERE, row, table
from steadfed._run import load_setup

ATTACKS = [{"kind": "ipm", "scale": 100}, "adaptive_ipm", {"kind": "alie", "z": -1}, "label_flip"]
SEEDS = range(3)
COLUMNS = {"metrics": "with the net", "alone": "training alone", "federated": "federated model by itself"}


def _verdicts(file: Path, overrides: dict[str, Any], device: str) -> list[dict[str, Any]]:
    """Each honest site's own summary."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        try:
            steadfed.run(file, out=out, overrides=overrides, transport="inprocess", device=device)
        except steadfed.DivergedError:
            print("(a run diverged)")
        honest = load_setup(file, overrides).honest
        return [json.loads((out / "sites" / name / "summary.json").read_text()) for name in honest]


def main(device: str, data: Path, names: tuple[str, ...] = ("writers-sparse", "writers-marina")) -> None:
    """A site whose federated model has no finite score counts as 0 for it."""
    for name in names:
        table(f"{name}: honest sites' mean accuracy", ["attack", *COLUMNS.values(), "worst seed, less alone", "weight"])
        for attack in (None, *ATTACKS):
            attackers = attack and [{"clients": 60, "knowledge": "all", "attack": attack}]
            settings = {"data.path": data / "mnist.npz", "model.safety_net": True, "evaluate_every": 10**6}
            file = HERE.parent / "experiments/reference" / f"{name}.yaml"
            runs = [_verdicts(file, settings | {"seed": seed, "byzantine": attackers}, device) for seed in SEEDS]
            means = {
                key: [100 * statistics.fmean(site[key].get("accuracy", 0) for site in run) for run in runs]
                for key in COLUMNS
            }
            worst = min(kept - alone for kept, alone in zip(means["metrics"], means["alone"], strict=True))
            weight = statistics.fmean(site["federated_weight"] for run in runs for site in run)
            shown = (f"{statistics.fmean(seeds):.1f}" for seeds in means.values())
            row(attack or "none", *shown, f"{worst:+.1f}", f"{weight:.2f}")
