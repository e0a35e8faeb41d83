"""What `compression.bits: 2` costs writers-sparse.yaml in accuracy, under the attacks that harm it most."""

import statistics
from pathlib import Path
from typing import Any

from common import row, table
from experiments import ALIE, IPM
from steadfed._experiment.scores import summarise
from writers import SEEDS, trained

ATTACKS = {
    "the file's ipm": IPM,
    "alie, z = −1": ALIE,
    "adaptive_alie, negative": {"kind": "adaptive_alie", "sign": "negative"},
    "adaptive_ipm": "adaptive_ipm",
    "rop": "rop",
}


def accuracy(data: Path, device: str, overrides: dict[str, Any]) -> float:
    with trained("writers-sparse", data, device, overrides) as (setup, folder):
        return float(100 * summarise(setup, folder)["metric"]["mean"])


def main(device: str, data: Path) -> None:
    two = {"compression.bits": 2}
    cases = {"uncompressed, under the file's ipm": {"compression": "none"}, "no attackers": two | {"byzantine": []}}
    cases |= {name: two | {"byzantine.0.attack": attack} for name, attack in ATTACKS.items()}
    table("writers-sparse.yaml with two bits", ["", "accuracy in %", "by seed"])
    for name, overrides in cases.items():
        found = [accuracy(data, device, overrides | {"seed": seed}) for seed in SEEDS]
        row(name, f"{statistics.fmean(found):.1f}", ", ".join(f"{each:.1f}" for each in found))
