"""`defence.reputation`: what attacks cost under it, and what it costs honest minorities."""

import json
import math
import statistics
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import steadfed
from common import row, table
from experiments import reference_file
from steadfed._experiment.scores import summarise
from steadfed._launch import launch
from steadfed._run import load_setup
from steadfed._stress.grid import DEFAULT_ATTACKS
from steadfed_byzantine.strategy import Strategy
from steadfed_server.store.run_folder import RunFolder

SEEDS, SCREENING_SEED = range(3), 10
REPEATED = 3  # of the attacks that did most harm on the screening seed
WRITERS, MINORITY = 40, 8
HONEST = {"writers-sparse": WRITERS, "writers-marina": WRITERS, "school": 139}
SHARES = {"writers-sparse": (0.3, 0.4), "writers-marina": (0.3, 0.4), "school": (0.2,)}
Digits = tuple[np.ndarray, np.ndarray]
DIFFERENCES: dict[str, Callable[[np.ndarray, np.ndarray], Digits]] = {
    "alike": lambda x, y: (x, y),
    "turned": lambda x, y: (np.rot90(x, axes=(1, 2)), y),
    "shifted": lambda x, y: (np.roll(x, (4, 4), axis=(1, 2)), y),
    "rescaled": lambda x, y: (x // 4 + 128, y),
    "three classes": lambda x, y: (x[y < 3], y[y < 3]),
    "other labels": lambda x, y: (x, (y + 1) % 10),
    "20 rows": lambda x, y: (x[:20], y[:20]),
}


@dataclass(frozen=True)
class Result:
    """Each honest client's score, and for each client the share of the rounds in which it was barred."""

    scores: dict[str, float]
    barred: dict[str, float]

    def score(self, names: Iterable[str] | None = None) -> float:
        return statistics.fmean(self.scores[name] for name in names or self.scores)

    def share_barred(self, names: Iterable[str]) -> float:
        return statistics.fmean([self.barred[name] for name in names] or [0])


def measure(file: Path, overrides: dict[str, Any], device: str) -> Result:
    overrides = {"defence.reputation": True, "controls": False, "evaluate_every": 10**6} | overrides
    setup = replace(load_setup(file, overrides), resumable=False)  # as in a stress test, for speed
    with tempfile.TemporaryDirectory() as scratch:
        RunFolder.create(out := Path(scratch, "run"), setup.federation, setup.coordinator_secret)
        try:
            launch("inprocess", setup, out, device, None)
            scores = summarise(setup, out)["metric"]["per_client"]
        except steadfed.DivergedError:
            scores = dict.fromkeys(setup.honest, math.nan)
        rounds = [json.loads(line).get("barred", []) for line in Path(out, "rounds.jsonl").read_text().splitlines()]
    return Result(scores, {name: statistics.fmean(name in each for each in rounds) for name in setup.federation.names})


def with_minority(data: Path, difference: str, file: Path) -> list[str]:
    """Writes the experiments' writers to `file`, with the first of them changed, and returns those."""
    with np.load(data / "mnist.npz") as arrays:
        x, y, writer = arrays["x"], arrays["y"], arrays["writer"]
    ids, counts = np.unique(writer, return_counts=True)
    chosen = ids[counts >= 90][:WRITERS]
    parts = [(x[writer == each], y[writer == each]) for each in chosen]
    parts[:MINORITY] = [DIFFERENCES[difference](*part) for part in parts[:MINORITY]]
    xs, ys = zip(*parts, strict=True)
    np.savez(file, x=np.concatenate(xs), y=np.concatenate(ys), writer=np.repeat(chosen, list(map(len, ys))))
    return [str(each) for each in chosen[:MINORITY]]


def attacked(name: str, data: Path, share: float, attack: Any, seed: int) -> tuple[Path, dict[str, Any]]:
    """A reference experiment with that share of attackers, who know every honest vector. Its `f` is set for them."""
    file, overrides = reference_file(name, data)
    count = round(HONEST[name] * share / (1 - share))
    overrides |= {"seed": seed, "byzantine": [{"clients": count, "knowledge": "all", "attack": attack}] * (count > 0)}
    if name == "school":
        return file, overrides | {"cohort": {"size": 40}, "defence.f": 12}
    return file, overrides | ({"defence.f": 4, "defence.full_f": min(count, WRITERS - 1)} if count else {})


def untargeted(name: str, data: Path) -> list[Any]:
    """The attacks that `stress` tries on it, but for the backdoors."""
    schema = load_setup(*reference_file(name, data)).federation.data
    fitting = [each for each in DEFAULT_ATTACKS if not Strategy(attack=each).attack.unfit_for(schema)]
    return [each for each in fitting if "backdoor" not in str(each)]


def attacks(device: str, data: Path) -> None:
    """Every attack runs at the largest share on a seed that is not reported, and the worst go on to the others."""
    for name, shares in SHARES.items():

        def results(share: float, attack: Any, seeds: Iterable[int] = SEEDS, name: str = name) -> list[Result]:
            return [measure(*attacked(name, data, share, attack, seed), device) for seed in seeds]

        def harm(attack: Any, name: str = name, share: float = max(shares)) -> float:
            score = results(share, attack, [SCREENING_SEED])[0].score()
            return math.inf if math.isnan(score) else score if name == "school" else -score

        worst = sorted(untargeted(name, data), key=harm, reverse=True)[:REPEATED]
        table(f"{name}.yaml with reputation", ["attackers", "attack", "mean", "by seed", "honest barred"])
        for share, attack in [(0, None), *product(shares, worst)]:
            runs = results(share, attack)
            scores, barred = [run.score() for run in runs], [run.share_barred(run.scores) for run in runs]
            figures = f"{statistics.fmean(scores):.4g}", ", ".join(f"{score:.4g}" for score in scores)
            row(f"{share:.0%}", attack or "", *figures, f"{statistics.fmean(barred):.1%}")


def minorities(device: str, data: Path) -> None:
    header = ["a fifth of the sites are", "all, without", "with", "the fifth, without", "with", "rounds barred"]
    table("writers-sparse.yaml with no attackers, with and without reputation", header)
    for difference in DIFFERENCES:
        with tempfile.TemporaryDirectory() as folder:
            fifth = with_minority(data, difference, Path(folder, "writers.npz"))
            cases = [attacked("writers-sparse", data, 0, None, seed) for seed in SEEDS]
            changed = {"data.path": f"{folder}/writers.npz", "data.partition.min_rows": 5}
            runs = [
                [measure(file, overrides | changed | {"defence.reputation": on}, device) for file, overrides in cases]
                for on in (False, True)
            ]
        scores = [statistics.fmean(run.score(among) for run in each) for among in (None, fifth) for each in runs]
        barred = statistics.fmean(run.share_barred(fifth) for run in runs[1])
        row(difference, *(f"{score:.1%}" for score in scores), f"{barred:.1%}")
