"""What `compression.bits: 2` costs writers-sparse.yaml in accuracy, under the attacks that harm it most."""

import statistics
from pathlib import Path
from typing import Any

from common import row, table
from experiments import ALIE, IPM, LOCAL_STEPS, TWO_BITS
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


def by_seed(data: Path, device: str, overrides: dict[str, Any]) -> str:
    found = [accuracy(data, device, overrides | {"seed": seed}) for seed in SEEDS]
    return f"{statistics.fmean(found):.1f} ({', '.join(f'{each:.1f}' for each in found)})"


def main(device: str, data: Path) -> None:
    cases = {"no attackers": {"byzantine": []}} | {name: {"byzantine.0.attack": each} for name, each in ATTACKS.items()}
    table("writers-sparse.yaml: accuracy in %, and by seed", ["", "two bits", "and local steps"])
    for name, overrides in cases.items():
        row(name, *(by_seed(data, device, variant | overrides) for variant in (TWO_BITS, LOCAL_STEPS)))
    print(f"\nUncompressed, under the file's ipm: {by_seed(data, device, {'compression': 'none'})}")
