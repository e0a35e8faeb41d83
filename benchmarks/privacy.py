"""Row-level privacy: its cost in time beside Opacus, and in accuracy under attack, beside pooling and on tables."""

import contextlib
import itertools
import math
import statistics
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from torch import nn

import steadfed
import tables
from common import best_seconds, row, table
from experiments import reference_file
from steadfed._cli import app
from steadfed._experiment.setup import Setup
from steadfed._run import load_setup
from steadfed._trials import Outcome, Trial
from steadfed._trials.execute import execute
from steadfed_core.metrics import metric_of
from steadfed_core.models.backbones import build_backbone
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.federation import Federation
from steadfed_core.vectors import to_bytes
from steadfed_runtime import storage
from steadfed_runtime.devices import choose_device, limited_threads
from steadfed_runtime.documents import Document
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import OwnCode, Site

SEEDS = range(3)
CNN_RUN = {
    "rounds": 100,
    "evaluate_every": 100,
    "model.backbone": "privacy:small_cnn",
    "method": {"kind": "momentum", "lr": 4.0, "beta": 0.8, "batch_size": 300, "schedule": "cosine"},
}
WORST_ATTACKS = ["label_flip"]  # of five that were tried at ε = 1 with seed 10
_BATCH = 256
_POOLED_BATCH, _POOLED_RATE = 1024, 2.0


def small_cnn(shape: Sequence[int]) -> nn.Module:
    """A user's module. With its head it has 5,000 weights, as each one gets noise."""
    return nn.Sequential(nn.Conv2d(1, 12, 6, 3, padding=1), nn.Tanh(), nn.Conv2d(12, 16, 3, 2), nn.Tanh(), nn.Flatten())


def _whole_model(federation: Federation) -> nn.Module:
    backbone, width = build_backbone(federation.model.backbone, federation.data.input_shape)
    # Opacus misreads images in the channels-last layout, which the built-in CNNs use.
    layers = list(backbone) if isinstance(backbone, nn.Sequential) else [getattr(backbone, "module", backbone)]
    return nn.Sequential(*layers, nn.Linear(width, 10))


def step(device: str) -> None:
    """A site's whole answer to a task, with its charge to the account, beside a step of Opacus's optimiser."""
    table(f"A private step on {_BATCH} images, on one thread", ["backbone", "steadfed, ms", "Opacus, ms", "ratio"])
    for backbone in ("identity", "mlp", "mnist_cnn", "privacy:small_cnn"):
        with tempfile.TemporaryDirectory() as folder, limited_threads(1), warnings.catch_warnings(action="ignore"):
            works = _steps(backbone, choose_device(device), Path(folder))
            ours, theirs = np.min([[best_seconds(work, 2) for work in works] for _ in range(8)], axis=0)
        row(backbone, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{ours / theirs:.2f}")


def _steps(backbone: Any, device: torch.device, folder: Path) -> tuple[Callable[[], object], Callable[[], object]]:
    settings = {
        "rounds": 100,
        "roster": ["a"],
        "schema": {"task": "classification", "classes": list("0123456789"), "shape": [1, 28, 28], "standardize": False},
        "model": {"backbone": backbone, "head": "shared", "loss": "cross_entropy"},
        "method": {"kind": "momentum", "lr": 0.1, "batch_size": 10**6},  # every row, so that the batches are equal
        "privacy": {"epsilon": 3},
    }
    federation, rng = Document.of("settings", settings).validate(Federation), np.random.default_rng(0)
    rows = Rows(rng.normal(size=(_BATCH, 1, 28, 28)).astype("f4"), rng.integers(10, size=_BATCH))
    shared = SharedModel(federation.model, federation.data, 0, device)
    code = OwnCode(federation.model.backbone if federation.plugins else None)
    resources = SharedResources(federation.plan("step", shared.fingerprint), device, code)
    site = Site("a", None, folder, durable=False, resumable=False)
    client, payload, rounds = (
        Client(site, resources, (rows, rows.take(np.arange(0)))),
        to_bytes(shared.x),
        itertools.count(1),
    )

    def ours() -> object:
        head = pb.Task(round=next(rounds), kind=pb.MOMENTUM, model=pb.Model(vectors=1), size=len(payload))
        return client.work(Task(head, [payload])).payload

    model = GradSampleModule(_whole_model(federation).to(device).train())
    plain = torch.optim.SGD(model.parameters(), 0.1)
    optimizer = DPOptimizer(plain, noise_multiplier=1, max_grad_norm=1, expected_batch_size=_BATCH)
    x, y = torch.from_numpy(rows.x).to(device), torch.from_numpy(rows.y).to(device)

    def theirs() -> object:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        return next(model.parameters()).cpu()

    return ours, theirs


def _outcome(file: Path, overrides: dict[str, Any], device: str) -> float:
    """The honest sites' mean headline, from a run that keeps no files."""
    experiment = load_setup(file, overrides).experiment.plain()
    found = Outcome.model_validate_json(
        execute(Trial(label="", experiment=experiment, device=device).model_dump_json())
    )
    return math.nan if found.mean is None else found.mean


def _report(*label: object, scores: Sequence[float]) -> None:
    row(*label, f"{statistics.fmean(scores):.2%}", ", ".join(f"{each:.2%}" for each in scores))


def attacked(device: str, data: Path, attacks: Sequence[Any] = WORST_ATTACKS, seeds: Sequence[int] = SEEDS) -> None:
    file, paths = reference_file("private", data)
    table("private.yaml, with 5 of 25 attacking", ["ε", "attack", "accuracy", "by seed"])
    for attack, epsilon in itertools.product(attacks, (1, 3)):
        changes = paths | {"privacy.epsilon": epsilon, "byzantine.0.attack": attack}
        _report(epsilon, attack, scores=[_outcome(file, changes | {"seed": seed}, device) for seed in seeds])


def cnn(device: str, data: Path, seeds: Sequence[int] = SEEDS) -> None:
    """Both sides read each row as often, and both lower their rate by a cosine."""
    file, paths = reference_file("private", data)
    table("A small CNN at ε = 3", ["", "accuracy", "by seed"])
    runs = [paths | CNN_RUN | {"seed": seed} for seed in seeds]
    _report("20 sites, and 5 attackers", scores=[_outcome(file, each, device) for each in runs])
    _report(
        "Opacus on the pooled rows", scores=[_pooled(load_setup(file, each), choose_device(device)) for each in runs]
    )


def _pooled(setup: Setup, device: torch.device) -> float:
    federation, parts = setup.federation, [setup.rows[name] for name in setup.honest]
    x, y, is_train = (
        torch.from_numpy(np.concatenate([getattr(p, key) for p in parts])) for key in ("x", "y", "is_train")
    )
    x = (x - x[is_train].float().mean()) / x[is_train].float().std()
    steps = federation.rounds * federation.method.batch_size * len(parts) // _POOLED_BATCH
    budget, rate = federation.privacy, _POOLED_BATCH / int(is_train.sum())
    torch.manual_seed(federation.seed)
    model, (train_x, train_y) = (
        GradSampleModule(_whole_model(federation).to(device).train()),
        (x[is_train], y[is_train]),
    )
    with limited_threads(1), warnings.catch_warnings(action="ignore"):
        noise = get_noise_multiplier(
            target_epsilon=budget.epsilon, target_delta=budget.delta, sample_rate=rate, steps=steps, accountant="prv"
        )
        plain = torch.optim.SGD(model.parameters(), _POOLED_RATE)
        optimizer = DPOptimizer(plain, noise_multiplier=noise, max_grad_norm=1, expected_batch_size=_POOLED_BATCH)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(plain, steps)
        for _ in range(steps):
            batch = torch.rand(len(train_y)) < rate
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(train_x[batch].to(device)), train_y[batch].to(device)).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            answers = torch.cat([model(each.to(device)).argmax(1).cpu() for each in x[~is_train].split(500)])
    return float((answers == y[~is_train]).float().mean())


def drafted(
    device: str, folder: Path, names: Sequence[str] = ("default", "school"), epsilons: Sequence[Any] = (None, 3, 0.3)
) -> None:
    """`init`'s file, untouched. Each figure is the mean over the sites, on their own test rows."""
    for name in names:
        study, metric = tables.STUDIES[name], {"default": "auroc", "school": "mse"}[name]
        if not (data := folder / study.path).exists():
            print(f"\nSkipped {name}, since there is no {data}. docs/figures.md says where it comes from.")
            continue
        table(f"{name}, by {metric}", ["ε", "kept model", "federated model", "alone", "sites ahead of alone"])
        for epsilon in epsilons:
            with tempfile.TemporaryDirectory() as scratch:
                file, source = Path(scratch, "study.yaml"), data / "train" if data.is_dir() else data
                private = ["--epsilon", str(epsilon)] if epsilon else []
                with contextlib.redirect_stdout(None):
                    app(["init", str(source), *study.arguments, *private, "--out", str(file)], standalone_mode=False)
                found = np.array([_verdicts(file, seed, metric, device) for seed in SEEDS]).mean(axis=0)
            row(epsilon or "none", *(f"{value:.4g}" for value in found[:3]), f"{found[3]:.0%}")


def _verdicts(file: Path, seed: int, metric: str, device: str) -> list[float]:
    out = file.with_name(f"run-{seed}")
    steadfed.run(file, out=out, overrides={"seed": seed}, device=device, transport="inprocess")
    verdicts = [storage.read_json(path) for path in out.glob("sites/*/summary.json")]
    keys = ("metrics", "federated", "alone")
    scores = np.array([[each[key][metric] for key in keys] for each in verdicts if metric in each["alone"]])
    ahead = metric_of(metric).merit(1.0) * (scores[:, 0] - scores[:, 2]) > 0
    return [*scores.mean(axis=0), ahead.mean()]
