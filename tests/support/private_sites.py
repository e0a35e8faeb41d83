"""One private client, and the tasks that a coordinator, honest or not, could send it."""

import numpy as np
import torch

from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.federation import Federation
from steadfed_core.vectors import to_bytes
from steadfed_runtime.documents import Document
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import OwnCode, Site

CPU = torch.device("cpu")
# Every row is in every batch, so that the accountant has a closed form.
SETTINGS = {
    "rounds": 4,
    "evaluate_every": 2,
    "roster": ["a", "b", "c"],
    "schema": {"task": "classification", "classes": ["0", "1"], "shape": [6], "standardize": False},
    "model": {"backbone": "identity", "head": "shrink", "loss": "cross_entropy"},
    "method": {"kind": "momentum", "lr": 0.1, "beta": 0.0, "batch_size": 10_000},
    "privacy": {"epsilon": 3},
}


def federation(overrides=None):
    document = Document.of("settings", SETTINGS)
    for key, value in (overrides or {}).items():
        document.override(key, value)
    return document.validate(Federation)


def rows_file(path, count=200, seed=0, **others):
    x = np.random.default_rng(seed).normal(size=(1000, 6))[:count]
    np.savez(path, **{"x": x, "y": (x[:, 0] > 0).astype(int)} | others)
    return path


def client(folder, overrides=None, run="run", data=None, **site):
    """Its rows are in `folder`, and its state in a folder there that is named after the run."""
    settings = federation(overrides)
    backbone = settings.model.backbone if settings.plugins else None
    plan = settings.plan(run, SharedModel(settings.model, settings.data, 0, CPU).fingerprint)
    data = data or folder / "rows.npz"
    if not data.exists():
        rows_file(data)
    site = Site("a", data, site.pop("state", folder / run), durable=False, **site)
    return Client(site, SharedResources(plan, CPU, OwnCode(backbone)))


def task(site, number=1, kind=pb.MOMENTUM, x=0.0, front=b"", **head):
    """`x` is the model, or one value for all its weights."""
    vector = torch.as_tensor(x, dtype=torch.float32).expand(site.resources.shared.d).contiguous()
    payload = [front, to_bytes(vector)]
    size = sum(map(len, payload))
    return Task(pb.Task(round=number, kind=kind, model=pb.Model(vectors=1), size=size, **head), payload)


def ask(site, *arguments, **options):
    """The reply as it goes on the wire."""
    answer = site.work(task(site, *arguments, **options))
    return answer.reply() if hasattr(answer, "reply") else answer


def vector(reply):
    return np.frombuffer(reply.payload, "<f4")
