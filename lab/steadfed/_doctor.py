"""Tries what steadfed needs of this machine, by doing it."""

import contextlib
import platform
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from steadfed._aggregate import aggregate
from steadfed._launch import containers
from steadfed._run import run
from steadfed._version import VERSION
from steadfed_core import native
from steadfed_core.cores import usable_cores
from steadfed_core.errors import InputError
from steadfed_runtime import cards, events

_EXPERIMENT = {
    "rounds": 20,
    "evaluate_every": 20,
    "data": {"kind": "digits", "partition": {"kind": "iid", "clients": 5}},
    "model": {"backbone": {"kind": "cnn", "channels": [16, 32], "widths": [128]}, "head": "ridge"},
    "method": {"kind": "momentum", "lr": 0.1},
    "defence": {"f": 1, "pre": ["nnm"]},
}
_LEAST_ACCURACY = 0.8
_LOSS_TOLERANCE = 0.02  # relative, between a GPU and the CPU


@dataclass(frozen=True)
class Check:
    """What is `absent` is optional. What `failed` is there or was asked for, and does not work."""

    status: Literal["ok", "absent", "failed"]
    detail: str
    facts: dict[str, Any] = field(default_factory=dict)


def examine(device: str) -> Iterator[tuple[str, Check]]:
    yield "software", _software()
    yield "device", (chosen := _tried(lambda: _device(device)))
    yield "kernels", _tried(_kernels)
    yield "docker", _tried(_docker)
    yield "cpu training", (last := _tried(lambda: _training("cpu", None)))
    if (name := chosen.facts.get("device", "cpu")) != "cpu":
        yield "gpu training", (last := _tried(lambda: _training(name, last)))
    if last.status == "ok":
        yield "processes", _tried(lambda: _processes(name, last))


def _tried(check: Callable[[], Check]) -> Check:
    try:
        with events.muted():
            return check()
    except Exception as error:
        if "stopped by" in str(error):  # the user's signal, and no fault of the machine
            raise
        return Check("failed", " ".join(str(error).split()) or type(error).__name__)


def _software() -> Check:
    versions = {"steadfed": VERSION, "Python": platform.python_version(), "PyTorch": str(torch.__version__)}
    named = ", ".join(f"{name} {version}" for name, version in versions.items())
    return Check("ok", f"{named}; {platform.system()} on {platform.machine()}, {usable_cores()} cores", versions)


def _device(name: str) -> Check:
    found = cards.find(name)
    status: Literal["ok", "failed"] = "failed" if found.faults and found.name == "cpu" else "ok"
    return Check(status, "; ".join([found.description, *found.faults]), {"device": found.name})


def _kernels() -> Check:
    rows = torch.randn(9, 1000, generator=torch.Generator().manual_seed(0))
    if not native.handles(rows):
        return Check("absent", "not compiled, so defences are slower on the CPU. Install with a C compiler at hand")
    compiled, plain = (aggregate(each, "trimmed_mean", f=2, pre=["nnm"]) for each in (rows, rows.double()))
    if not np.allclose(compiled, plain, atol=1e-5):
        return Check("failed", "the compiled defences disagree with PyTorch's. Install steadfed again on this machine")
    return Check("ok", "compiled, and they agree with PyTorch")


def _docker() -> Check:
    try:
        engine = containers.connect(seconds=10)
    except InputError as error:
        return Check("absent", str(error))
    with contextlib.closing(engine):
        version, gpu = engine.version()["Version"], containers.offers_gpu(engine)
    return Check("ok", f"engine {version}, with {'a' if gpu else 'no'} GPU for containers", {"gpu": gpu})


def _trained(device: str, transport: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="steadfed-") as folder:
        summary = run(_EXPERIMENT, out=folder, device=device, transport=transport, processes=1).summary
    return {"accuracy": summary["metric"]["mean"]} | {
        k: summary[k] for k in ("train_loss", "seconds", "weights_sha256")
    }


def _training(device: str, on_cpu: Check | None) -> Check:
    found = _trained(device, "inprocess")
    said = "accuracy {accuracy:.1%} and loss {train_loss:.5f} in {seconds:.1f} s".format(**found)
    if not found["accuracy"] >= _LEAST_ACCURACY:
        return Check("failed", f"{said}, but it should pass {_LEAST_ACCURACY:.0%}", found)
    if on_cpu is None or on_cpu.status != "ok":
        return Check("ok", said, found)
    gap = abs(found["train_loss"] / on_cpu.facts["train_loss"] - 1)
    return Check("ok" if gap <= _LOSS_TOLERANCE else "failed", f"{said}; the loss is {gap:.2%} from the CPU's", found)


def _processes(device: str, in_process: Check) -> Check:
    found = _trained(device, "grpc")
    if found["weights_sha256"] != in_process.facts["weights_sha256"]:
        return Check("failed", f"the same run on {device} over gRPC gave other weights, so runs do not repeat", found)
    return Check("ok", f"the same run on {device} over gRPC gave the same weights, bit for bit", found)
