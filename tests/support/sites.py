"""One site, driven by hand as a coordinator would drive it."""

import json

import numpy as np
import torch

from steadfed_core import scaling
from steadfed_core.settings.federation import Federation
from steadfed_runtime.documents import Document
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import Site

CPU = torch.device("cpu")
STUDY = {
    "rounds": 5,
    "roster": ["clinic"],
    "schema": {"task": "regression", "target": "y", "columns": {"a": "number", "b": "number"}},
    "model": {"backbone": "identity", "head": "shared"},
    "method": {"kind": "momentum", "lr": 0.1, "beta": 0, "batch_size": 1000},
}
UNIT_SCALE = [[0, 0, 0], [1, 1, 1]]
TRUE_MODEL = [2, -1, 0]


def rows(count, seed=0):
    """Columns a, b and y = 2a − b + noise."""
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return np.column_stack([x[:, :2], x @ [2, -1, 0.5]]).round(4)


def write_rows(path, values, separator=","):
    np.savetxt(path, values, "%.4f", separator, header=separator.join("aby"), comments="")
    return path


def join(data, state, overrides=None, **options):
    document = Document.of("study", STUDY)
    for key, value in (overrides or {}).items():
        document.override(key, value)
    plan = Federation.model_validate(document.values).plan("a run")
    return Client(Site("clinic", data, state, durable=False, **options), SharedResources(plan, CPU))


def ask(client, kind, x, scale=UNIT_SCALE, last_accepted=0):
    payload = [scaling.pack(np.array(scale, float)), np.array(x, "<f4").tobytes()]
    model = pb.Model(vectors=1)
    return client.work(
        Task(pb.Task(round=5, kind=kind, scaling=True, model=model, last_accepted=last_accepted), payload)
    )


def verdict(state):
    return json.loads((state / "summary.json").read_text())
