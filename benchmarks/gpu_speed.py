"""A GPU beside the CPU, and beside plain PyTorch on the same card. Start it with gpu.py; `cpu` rehearses it."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import steadfed
from common import best_seconds, row, table
from steadfed_core import native
from steadfed_core.cores import usable_cores
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.federation import Federation
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device, kept_flags, limited_threads
from steadfed_server.store.run_folder import ROUNDS, read_log
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.objective import Objective, Private

DEVICE = sys.argv[1]
REHEARSAL = DEVICE == "cpu"
THREADS = 1 if REHEARSAL else usable_cores()
IMAGE = [3, 8, 8] if REHEARSAL else [3, 32, 32]
NETWORKS = ["cnn"] if REHEARSAL else ["cnn", "resnet18"]


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    """The best, after one call to warm up."""

    def finished() -> None:
        work()
        if not REHEARSAL:
            torch.cuda.synchronize()

    finished()
    return 1000 * best_seconds(finished, 1 if REHEARSAL else repeats)


def aggregation() -> None:
    n, f, kernels = 55, 5, "with" if native.handles(torch.zeros(2, 2)) else "without"
    title = f"Aggregation of {n} vectors, f = {f}; the CPU has {THREADS} threads, {kernels} the compiled kernels"
    table(title, ["rule", "parameters", "CPU, ms", "GPU, ms", "speed-up", "relative difference"])
    for d in [1000] if REHEARSAL else [550_000, 11_000_000]:
        on_card = torch.randn(n, d, device=choose_device(DEVICE))
        on_host = on_card.cpu()
        for case in ("median", "krum", "geometric_median", "centered_clip", "nnm+trimmed_mean"):
            *pre, rule = case.split("+")
            here, there = (partial(steadfed.aggregate, rows, rule, f=f, pre=pre) for rows in (on_host, on_card))
            cpu, gpu, expected = milliseconds(here, 2), milliseconds(there, 5), here()
            gap = float((there().cpu() - expected).norm() / expected.norm())
            row(case, f"{d:,}", f"{cpu:.1f}", f"{gpu:.1f}", f"{cpu / gpu:.1f}×", f"{gap:.0e}")


def _objective(network: str, batch: int, precision: str, device: torch.device) -> Objective:
    settings = {
        "rounds": 1,
        "roster": ["a"],
        "schema": {"task": "classification", "classes": list("0123456789"), "shape": IMAGE, "standardize": False},
        "model": {"backbone": network, "loss": "cross_entropy", "precision": precision},
        "method": {"kind": "momentum", "lr": 0.1, "batch_size": batch},
    }
    plan = Federation.model_validate(settings).plan("")
    rows = Examples(torch.randn(batch, *IMAGE, device=device), torch.arange(batch, device=device) % 10)
    return Objective(plan, SharedModel(plan.model, plan.data, 0, device), rows, rows)


def _ours(objective: Objective, repeats: int) -> float:
    x, sample = objective.shared.x.clone(), objective.sample(np.random.default_rng(0))
    return milliseconds(partial(objective.gradient, x, sample, Private()), repeats)


def _plain(objective: Objective) -> float:
    network, rows = torch.nn.Sequential(*objective.shared.module.values()), objective.train

    def step() -> None:
        network.zero_grad()
        torch.nn.functional.cross_entropy(network(rows.x), rows.y).backward()

    return milliseconds(step, 20)


def gradients() -> None:
    batch = 8 if REHEARSAL else 128
    header = ["network", "CPU", "GPU", "GPU, bfloat16", "plain PyTorch, same flags", "plain PyTorch, its defaults"]
    table(f"A site's gradient on {batch} images of {IMAGE[1]}×{IMAGE[2]}, in ms", header)
    for network in NETWORKS:
        defaults = _plain(_objective(network, batch, "float32", torch.device(DEVICE)))
        with kept_flags():
            make, card = partial(_objective, network, batch), choose_device(DEVICE)
            found = [_ours(make("float32", torch.device("cpu")), 2), _ours(make("float32", card), 20)]
            found += [_ours(make("bfloat16", card), 20), _plain(make("float32", card)), defaults]
        row(network, *(f"{each:.1f}" for each in found))


def _round(data: Path, network: str, device: str, rounds: int, at_once: int = 1) -> float:
    by_site = {"kind": "column", "column": "site"}
    experiment = {
        "rounds": rounds,
        "evaluate_every": rounds,
        "threads": THREADS,
        "batch_clients": at_once,
        "data": {"kind": "arrays", "path": str(data), "task": "classification", "partition": by_site},
        "model": {"backbone": network, "loss": "cross_entropy"},
        "method": {"kind": "momentum", "lr": 0.01, "batch_size": 64},
        "defence": {"f": 1, "pre": ["nnm"]},
    }
    with tempfile.TemporaryDirectory() as out:
        steadfed.run(experiment, out=out, device=device, transport="inprocess")
        ends = [record["time"] for record in read_log(Path(out) / ROUNDS)]
    return 1000 * statistics.median(np.diff(ends[:-1]))


def whole_rounds() -> None:
    header = ["network", "CPU, ms", "GPU, ms", "speed-up", "GPU with `batch_clients: 5`, ms"]
    table("The median round of 5 sites in one process, with batches of 64 and every checkpoint", header)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        data, rows = Path(folder, "images.npz"), np.arange(400)
        np.savez(data, x=rng.random((len(rows), *IMAGE), dtype=np.float32), y=rows // 5 % 10, site=rows % 5)
        for network in NETWORKS:
            cpu, gpu = _round(data, network, "cpu", 5), _round(data, network, DEVICE, 10)
            batched = _round(data, network, DEVICE, 10, at_once=5)
            row(network, f"{cpu:.0f}", f"{gpu:.0f}", f"{cpu / gpu:.1f}×", f"{batched:.0f}")


for part in (aggregation, gradients, whole_rounds):
    with events.muted(), kept_flags(), limited_threads(THREADS):
        part()
