"""Robust aggregation beside ByzFL, Flower and torch.mean."""

import math
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import steadfed
from common import PEERS, best_seconds, peak_bytes, result_of, row, script, table
from steadfed_core.native import library
from steadfed_runtime.devices import limited_threads

N, D, F = 55, 550_000, 5
CASES = [
    "median",
    "trimmed_mean",
    "krum",
    "multi_krum",
    "geometric_median",
    "centered_clip",
    "centered_clip (peer: 1 iteration)",
    "nnm+trimmed_mean",
    "nnm+krum",
]


def ours(vectors: Tensor, case: str, f: int = F) -> Tensor:
    *pre, rule = case.split()[0].split("+")
    result = steadfed.aggregate(vectors, rule, f=f, pre=pre)
    if result.is_cuda:
        torch.cuda.synchronize()
    return result


def extra_megabytes(vectors: Tensor, case: str) -> float:
    if vectors.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        ours(vectors, case)
        return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_bytes()
    ours(vectors, case)
    return (peak_bytes() - before) / 1e6


def on_torch(vectors: Tensor, case: str) -> Tensor:
    """Without the compiled kernels, as on a GPU."""
    with mock.patch.object(library, "load", return_value=None):
        return ours(vectors, case)


def floor(device: str) -> None:
    """All take turns, so that a busy moment costs each the same."""
    vectors = torch.randn(N, D, device=device, generator=torch.Generator(device).manual_seed(0))
    cases = ["median", "trimmed_mean", "krum", "geometric_median", "nnm+trimmed_mean"]
    works = {"torch.mean": lambda: float(vectors.mean(dim=0)[0])}
    works |= {case: partial(ours, vectors, case) for case in cases}
    works |= {f"{case}, without the kernels": partial(on_torch, vectors, case) for case in cases}
    best: dict[tuple[str, int], float] = {}
    for turn, threads, name in product(range(12), (1, 2), works):
        if turn < 3 or "without" not in name:
            with limited_threads(threads):
                best[name, threads] = min(best.get((name, threads), math.inf), best_seconds(works[name], 2))
    table(f"{N} × {D:,} beside torch.mean: ms, and the ratio", ["", "one thread", "two"])
    for name in works:
        row(name, *(f"{1000 * best[name, t]:.1f} ({best[name, t] / best['torch.mean', t]:.1f}×)" for t in (1, 2)))


def main(device: str) -> None:
    vectors = torch.from_numpy(np.random.default_rng(0).standard_normal((N, D), dtype=np.float32)).to(device)
    ours(vectors[:, :100].contiguous(), "nnm+median")
    memory = {case: extra_megabytes(vectors, case) for case in CASES}
    peers = result_of(script("peers/aggregation.py", N, D, F, device, *CASES, python=PEERS))
    header = ["rule", "ms", "faster peer, ms", "speed-up", "extra MB", "relative error"]
    table(f"Aggregation of {N} × {D:,} on {device}, f = {F}", header)
    for case in CASES:
        seconds, (peer, theirs) = best_seconds(partial(ours, vectors, case), 15), peers[case]
        exact = ours(vectors.double(), case)
        error = float((ours(vectors, case) - exact).norm() / exact.norm())
        ratio = f"{theirs / seconds:.1f}×"
        row(case, f"{1000 * seconds:.1f}", f"{peer} {1000 * theirs:.1f}", ratio, f"{memory[case]:.0f}", f"{error:.0e}")

    many = torch.randn(10_000, 218, device=device)
    table("Extra memory for 10,000 × 218, which take 9 MB", ["rule", "extra MB"])
    for case in ("median", "bucketing+median", "arc+trimmed_mean"):
        row(case, f"{extra_megabytes(many, case):.0f}")

    sizes = [55_000, 550_000, 2_200_000]
    table("nnm+trimmed_mean by size, in ms, with f a tenth", ["cohort", *(f"d = {d:,}" for d in sizes)])
    for n in (10, 55, 200):
        works = (partial(ours, torch.randn(n, d, device=device), "nnm+trimmed_mean", n // 10) for d in sizes)
        row(n, *(f"{1000 * best_seconds(work, 2):.1f}" for work in works))
