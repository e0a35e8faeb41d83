"""A coordinator whose replies a test writes by hand. It resumes the run in its folder, if there is one."""

import numpy as np
import torch

from steadfed._launch.roles import read_federation
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.store.run_folder import RunFolder
from support.experiments import rounds, server_file

CPU = torch.device("cpu")


class Driver:
    def __init__(self, folder, overrides=None, names="abcde"):
        settings = {"rounds": 1000, "evaluate_every": 1000} | (overrides or {})
        federation = read_federation(server_file(folder / "server.yaml", names, settings), {})
        self.out = folder / "run"
        if not self.out.exists():
            RunFolder.create(self.out, federation, b"secret")
        self.coordinator = Coordinator(federation, RunFolder(self.out, federation), CPU, durable=False)
        self._exchanges = self.coordinator.exchanges()
        self.next()

    @property
    def x(self):
        return self.coordinator.progress.state.x.double().numpy()

    @property
    def g(self):
        return self.coordinator.progress.state.g.double().numpy()

    def send(self, name, values, **changes):
        payload = np.asarray(values, dtype="<f4").tobytes()
        head = {"round": self.exchange.round, "kind": self.exchange.kind, "size": len(payload)} | changes
        self.exchange.deliver(name, Reply(pb.Reply(**head), payload))

    def round(self, rows=()):
        """Send the rows for the cohort's first clients, and close the round."""
        for name, row in zip(self.exchange.cohort, rows, strict=False):
            self.send(name, row)
        self.next()
        return rounds(self.out)[-1]

    def next(self):
        """Close the open exchange. After the run's last, `exchange` is None."""
        self.exchange = next(self._exchanges, None)


def rows(seed, n=5, d=4, scale=1.0):
    return (scale * np.random.default_rng(seed).normal(size=(n, d))).astype(np.float32).astype(np.float64)
