"""Prints each case's fastest peer: `aggregation.py N D F DEVICE CASE...`. ByzFL gets both of its back ends."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import torch

# ByzFL's package imports torchvision and plotting libraries, which its aggregators do not use.
sys.modules["byzfl"] = module_from_spec(find_spec("byzfl"))
byzfl = importlib.import_module("byzfl.aggregators")


def seconds(work: Callable[[], Any]) -> float:
    """The best of three, or of one if that is slow."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        began = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


def flower_rules(array: np.ndarray, f: int) -> dict[str, Callable[[], Any]]:
    from flwr.server.strategy import aggregate as flower

    n, results = len(array), [([vector], 1) for vector in array]
    return {
        "median": partial(flower.aggregate_median, results),
        "trimmed_mean": partial(flower.aggregate_trimmed_avg, results, (f + 0.5) / n),
        "krum": partial(flower.aggregate_krum, results, f, 0),
        "multi_krum": partial(flower.aggregate_krum, results, f, n - f),
    }


def main(n: int, d: int, f: int, device: str, cases: list[str]) -> None:
    array = np.random.default_rng(0).standard_normal((n, d), dtype=np.float32)
    flowers = flower_rules(array, f) if device == "cpu" else {}  # Flower aggregates only in NumPy
    rules = {
        "median": byzfl.Median,
        "trimmed_mean": partial(byzfl.TrMean, f),
        "krum": partial(byzfl.Krum, f),
        "multi_krum": partial(byzfl.MultiKrum, f),
        "geometric_median": byzfl.GeometricMedian,
        "centered_clip": partial(byzfl.CenteredClipping, L=3),  # as many iterations as ours
        "centered_clip (peer: 1 iteration)": byzfl.CenteredClipping,
    }

    def theirs(case: str, vectors: Any) -> Any:
        return rules[case.removeprefix("nnm+")]()(byzfl.NNM(f)(vectors) if "+" in case else vectors)

    best = {}
    for case in cases:
        found = [(seconds(partial(theirs, case, v)), "ByzFL") for v in (array, torch.from_numpy(array).to(device))]
        found += [(seconds(flowers[case]), "Flower")] if case in flowers else []
        best[case] = min(found)[::-1]
    print(json.dumps(best))


main(*map(int, sys.argv[1:4]), sys.argv[4], sys.argv[5:])
