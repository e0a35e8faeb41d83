"""Fine-tuning pretrained backbones from `init`'s settings, beside plain PyTorch. They are fetched on first use."""

import csv
import gzip
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import steadfed
from common import measured, row, table
from steadfed._experiment.draft_pretrained import FOR_IMAGES, FOR_TEXT
from steadfed._run import load_setup
from steadfed_core.settings.federation import Federation
from steadfed_runtime.devices import choose_device, limited_threads
from steadfed_runtime.models import shared_model
from steadfed_worker.learning.examples import Examples, Sample
from steadfed_worker.learning.objective import Objective, Private

ATTACKS = [None, "{kind: alie, z: -1}", "label_flip"]
SITES, IMAGES, SIDE = 10, 2500, 64


def reviews_accuracy(run: Path, tests: Path) -> float:
    """Each site's model on its own table; every table is as long."""
    measured("predict", str(run), str(tests), "--out", str(run / "predicted.csv"))
    truth: list[str] = []
    for file in sorted(tests.iterdir()):
        with gzip.open(file, "rt", encoding="utf-8") as lines:
            truth += [line["verdict"] for line in csv.DictReader(lines)]
    predicted = csv.DictReader((run / "predicted.csv").read_text().splitlines())
    return statistics.fmean(line["prediction"] == verdict for line, verdict in zip(predicted, truth, strict=True))


def reviews(device: str, data: Path, attack: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        began, file, run = time.perf_counter(), f"{folder}/e.yaml", Path(folder, "run")
        measured("init", str(data / "reviews/train"), "--target", "verdict", "--out", file)
        attackers = ["--set", f"byzantine=[{{clients: 3, knowledge: all, attack: {attack}}}]"] if attack else []
        measured("run", file, "--out", str(run), "--device", device, *attackers)
        minutes = (time.perf_counter() - began) / 60
        size = max(sum(each.stat().st_size for each in site.iterdir()) for site in (run / "sites").iterdir())
        row(
            attack or "none",
            f"{reviews_accuracy(run, data / 'reviews/test'):.1%}",
            f"{minutes:.0f}",
            f"{size / 1e6:.1f}",
        )


def text(device: str, data: Path) -> None:
    if not (data / "reviews").is_dir():
        print(f"\nSkipped text, since there is no {data / 'reviews'}.")
        return
    table("`init` and `run` on the reviews", ["3 of 13 attack by", "accuracy", "minutes", "a site's folder, MB"])
    for attack in ATTACKS:
        reviews(device, data, attack)


def plain_resnet(device: torch.device) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """With BatchNorm as it came, and the function from pixels to scores."""
    import timm

    network = timm.create_model(f"hf-hub:{FOR_IMAGES}", pretrained=True, num_classes=10).to(device).eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    own = timm.data.resolve_model_data_config(network)
    mean, deviation = (255 * torch.tensor(own[key], device=device).view(3, 1, 1) for key in ("mean", "std"))

    def scores(pixels: Tensor) -> Tensor:
        return network((nn.functional.interpolate(pixels.float(), (SIDE, SIDE), mode="bicubic") - mean) / deviation)

    return network, scores


def pooled(train: Examples, test: Examples, federation: Federation, device: torch.device) -> float:
    """PyTorch's Adam, with as many steps of as many rows, at the same rate and schedule."""
    torch.manual_seed(0)
    (network, scores), method, steps = plain_resnet(device), federation.method, federation.rounds
    adam = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], method.lr)
    warmup = torch.optim.lr_scheduler.LinearLR(adam, 0.1, total_iters=10)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps - 10)
    schedule, rng = torch.optim.lr_scheduler.SequentialLR(adam, [warmup, cosine], [10]), np.random.default_rng(0)
    for _ in range(steps):
        batch = train.batch(SITES * method.batch_size, rng)
        adam.zero_grad()
        nn.functional.cross_entropy(scores(batch.x), batch.y).backward()
        adam.step()
        schedule.step()
    with torch.no_grad():
        return float((torch.cat([scores(piece.x).argmax(dim=1) for piece in test.pieces()]) == test.y).float().mean())


def images(device: str, data: Path) -> None:
    with np.load(data / "cifar10.npz") as arrays:
        x, y, is_train = arrays["x"], arrays["y"].astype(np.int64), arrays["is_train"]
    chosen, tested = (
        np.random.default_rng(0).permutation(np.flatnonzero(is_train))[:IMAGES],
        np.flatnonzero(~is_train)[:2000],
    )
    sites = {f"site {n}": (x[rows], y[rows]) for n, rows in enumerate(np.split(chosen, SITES))}
    table(f"{FOR_IMAGES} on {IMAGES:,} images of CIFAR-10", ["", "accuracy", "minutes"])
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = steadfed.fit(sites, backbone=FOR_IMAGES, out=f"{folder}/run", device=device, verbose=False).folder
        minutes = (time.perf_counter() - began) / 60
        parts = zip(sites, np.array_split(np.random.default_rng(0).permutation(tested), SITES), strict=True)
        found = [steadfed.load(run / "sites" / name, device=device).score(x[rows], y[rows]) for name, rows in parts]
        row(f"`fit` on {SITES} sites", f"{statistics.fmean(found):.1%}", f"{minutes:.0f}")
        federation = load_setup(run / "experiment.yaml", {}).federation
    card, began = choose_device(device), time.perf_counter()
    both = (
        Examples(torch.tensor(x[rows]).permute(0, 3, 1, 2).contiguous().to(card), torch.tensor(y[rows]).to(card))
        for rows in (chosen, tested)
    )
    with limited_threads(federation.threads):
        row(
            "PyTorch on the pooled rows",
            f"{pooled(*both, federation, card):.1%}",
            f"{(time.perf_counter() - began) / 60:.0f}",
        )


def plain_lora(device: torch.device) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    import peft
    import transformers

    network = transformers.AutoModelForSequenceClassification.from_pretrained(FOR_TEXT)
    network = peft.get_peft_model(network, peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16)).to(device).train()
    return (
        network,
        lambda ids: network(input_ids=ids[:, :100].long(), attention_mask=torch.ones_like(ids[:, :100])).logits,
    )


def _step_times(schema: dict[str, Any], backbone: dict[str, Any], batch: Examples, plain: Any) -> tuple[float, float]:
    """Of a site's whole gradient, and of plain PyTorch's: the best of ten turns each."""
    model = {"backbone": backbone, "loss": "cross_entropy"}
    settings = {"rounds": 1, "roster": ["a"], "model": model, "method": {"kind": "momentum", "lr": 0.1}}
    schema = schema | {"task": "classification", "standardize": False}
    plan, device = Federation.model_validate(settings | {"schema": schema}).plan(""), batch.x.device
    objective = Objective(plan, shared_model(plan.model, plan.data, 0, device), batch, batch)
    x, (network, scores) = objective.shared.x.clone(), plain(device)

    def theirs() -> None:
        network.zero_grad()
        nn.functional.cross_entropy(scores(batch.x), batch.y).backward()

    def seconds(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        float(batch.y.sum())  # waits for a GPU
        return time.perf_counter() - began

    turns = [
        (seconds(lambda: objective.gradient(x, Sample(batch, batch), Private())), seconds(theirs)) for _ in range(10)
    ]
    ours, others = zip(*turns, strict=True)
    return min(ours), min(others)


def step(device: str) -> None:
    card = choose_device(device)
    table(
        "A site's gradient beside plain PyTorch's, on one thread", ["model", "batch", "ours, ms", "plain, ms", "ratio"]
    )
    for size in (8, 32):
        y = torch.arange(size, device=card) % 2
        ids = nn.functional.pad(torch.randint(1000, 9000, (size, 100), device=card).float(), (0, 28), value=-1)
        pixels = torch.randint(256, (size, 3, 32, 32), dtype=torch.uint8, device=card)
        cases = {
            FOR_TEXT: (
                {"classes": ["a", "b"], "target": "y", "columns": {"t": "text"}},
                {"kind": "transformer", "lora": {}},
                ids,
                plain_lora,
            ),
            FOR_IMAGES: (
                {"classes": list("0123456789"), "shape": [3, 32, 32]},
                {"kind": "timm", "size": SIDE},
                pixels,
                plain_resnet,
            ),
        }
        for name, (schema, backbone, x, plain) in cases.items():
            with limited_threads(1):
                ours, theirs = _step_times(schema, backbone | {"name": name}, Examples(x, y), plain)
            row(name, size, f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", f"{ours / theirs:.2f}")
