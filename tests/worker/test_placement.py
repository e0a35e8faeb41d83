"""Device placement without a GPU: the meta device stands in for one, and every operation is watched."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from steadfed._run import load_setup
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.store.run_folder import RunFolder
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from support import formulas
from support.experiments import small

aten = torch.ops.aten
DEVICE = torch.device("meta")


class Watch(TorchDispatchMode):
    """Refuses operations across devices, as CUDA does, and lists the sizes of float32 copies."""

    def __init__(self):
        super().__init__()
        self.to_device, self.to_host = [], []

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            return 1.0
        if operation is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            if args[0].dtype != torch.int64:
                (self.to_host if args[0].is_meta else self.to_device).append(args[0].numel())
            if args[0].is_meta:
                return torch.ones(args[0].shape, dtype=args[0].dtype)
        assert len({tensor.device for tensor in tensors}) <= 1, operation
        return operation(*args, **kwargs)


def test_the_watch_notices_a_stray_tensor():
    with Watch(), pytest.raises(AssertionError):
        torch.ones(2, 2, device=DEVICE) @ torch.ones(2, 2)


SHARED_MASK = {"kind": "randk", "ratio": 0.5, "shared_mask": True}
MARINA = {"kind": "marina", "lr": 0.1, "p": 1e-9, "clip": 1}


@pytest.mark.parametrize(
    "overrides",
    [
        *({"model.head": head} for head in ("shared", "ridge", "sgd", "shrink")),
        *({"defence.aggregator": rule, "defence.pre": ["nnm", "arc"]} for rule in formulas.RULES),
        {"method.clip": 1, "method.update_norm": 1, "method.local_steps": 2},
        {"compression": SHARED_MASK, "method.clip": 1},
        {"compression": {"kind": "randk", "ratio": 0.5}, "defence.aggregator": "krum"},
        {"compression": "quantize"},
        {"wire_type": "bfloat16"},
        {"method": MARINA},
        {"method.optimizer": "adam", "method.schedule": "cosine", "compression": SHARED_MASK},
        {"model.head": "shrink", "model.loss": "cross_entropy", "model.backbone.site_means": True},
    ],
    ids=str,
)
def test_a_round_stays_on_the_device(tmp_path, overrides):
    setup = load_setup(small({"data.standardize": False, "evaluate_every": 6} | overrides), {})
    RunFolder.create(tmp_path / "run", setup.federation)
    with Watch() as watch:
        coordinator = Coordinator(
            setup.federation, RunFolder(tmp_path / "run", setup.federation), DEVICE, durable=False
        )
        resources = SharedResources(coordinator.plan, DEVICE)
        clients = [Client(site, resources) for site in setup.write_sites(tmp_path, tmp_path / "run")]
        for _, exchange in zip(range(3), coordinator.exchanges(), strict=False):
            for client in clients:
                exchange._resent.add(client.name)  # the meta device has no values to catch up from
                task = exchange.task(client.name)
                watch.to_device.clear()
                update = client.work(task)
                assert update.vector.is_meta
                assert len(watch.to_device) == 1
                watch.to_host.clear()
                exchange.deliver(client.name, update.reply())
                assert len([size for size in watch.to_host if size > 1]) == 1
        assert coordinator.progress.state.steps == 2
        assert coordinator.progress.state.x.is_meta
