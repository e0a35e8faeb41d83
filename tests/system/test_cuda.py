import pytest
import torch

import steadfed
from support import formulas
from support.experiments import small

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("pre", [[], ["nnm"], ["arc"], ["bucketing"]], ids="+".join)
@pytest.mark.parametrize("rule", formulas.RULES)
def test_defences_agree_with_the_cpu(rule, pre):
    vectors = torch.randn(11, 5000, generator=torch.Generator().manual_seed(0))
    result = steadfed.aggregate(vectors.cuda(), rule, f=2, pre=pre, seed=0)
    assert result.is_cuda
    torch.testing.assert_close(result.cpu(), steadfed.aggregate(vectors, rule, f=2, pre=pre, seed=0))


@pytest.mark.parametrize("head", ["shared", "ridge", "sgd"])
@pytest.mark.parametrize("compression", ["none", "quantize", {"kind": "randk", "ratio": 0.3, "shared_mask": True}])
def test_training_agrees_with_the_cpu_and_repeats_over_grpc(tmp_path, head, compression):
    attackers = [{"clients": 1, "knowledge": "all", "attack": "alie"}]
    experiment = small({"model.head": head, "compression": compression, "method.clip": 1, "byzantine": attackers})
    cpu, cuda, networked = (
        steadfed.run(experiment, out=tmp_path / f"{device}-{transport}", device=device, transport=transport).summary
        for device, transport in (("cpu", "inprocess"), ("cuda", "inprocess"), ("cuda", "grpc"))
    )
    assert cuda["train_loss"] == pytest.approx(cpu["train_loss"], rel=0.02)
    assert networked["weights_sha256"] == cuda["weights_sha256"]


@pytest.mark.parametrize(
    "changes",
    [
        {"method.optimizer": "adam", "method.lr": 0.01, "method.schedule": "cosine"},
        {"compression": {"kind": "topk", "ratio": 0.3}, "defence.aggregator": "caf"},
        {"model.head": "shrink", "model.loss": "cross_entropy", "model.class_weights": "balanced"},
        {"model.backbone.site_means": True, "final_fit": True, "metrics": ["auroc", "brier"]},
    ],
    ids=str,
)
def test_other_settings_agree_with_the_cpu(tmp_path, changes):
    cpu, cuda = (
        steadfed.run(small(changes), out=tmp_path / device, device=device, transport="inprocess").summary
        for device in ("cpu", "cuda")
    )
    assert cuda["train_loss"] == pytest.approx(cpu["train_loss"], rel=0.02)
