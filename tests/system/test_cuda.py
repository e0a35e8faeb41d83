"""What only a GPU can show. `benchmarks/gpu.py` runs these; docs/gpu.md says how to rehearse them without one."""

import json
import os

import numpy as np
import pytest
import torch

import steadfed
from steadfed._use.predict import answer
from steadfed_runtime.devices import choose_device, kept_flags
from steadfed_server.store import progress
from steadfed_worker.data import large
from steadfed_worker.inference.site_model import SiteModel
from support import formulas, simulated_card
from support.commands import command
from support.experiments import rounds, small, weights, write_yaml

SIMULATED = os.environ.get("STEADFED_TEST_GPU") == "simulated"
pytestmark = [
    pytest.mark.skipif(not (SIMULATED or torch.cuda.is_available()), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error:.*(deterministic|contiguous chunk of memory)"),
]
real_card = pytest.mark.skipif(SIMULATED, reason="the stand-in cannot show this")

ATTACKED = {"method.clip": 1, "byzantine": [{"clients": 1, "knowledge": "all", "attack": "alie"}]}
SHARED_MASK = {"kind": "randk", "ratio": 0.3, "shared_mask": True}
CNN = {"model.backbone": {"kind": "cnn", "channels": [8, 8], "widths": [16]}}
PRIVATE = {"privacy": {"epsilon": 8}, "model.head": "shrink", "model.loss": "cross_entropy"}


def own(name, **options):
    return {"model.backbone": {"kind": f"support.gpu_modules:{name}", "options": options}}


@pytest.fixture(autouse=True)
def _card(monkeypatch):
    with kept_flags():
        if SIMULATED:
            with simulated_card.installed(monkeypatch):
                yield
        else:
            yield


@pytest.fixture
def train(tmp_path):
    def run(changes, device="cuda", transport="inprocess"):
        out = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        return steadfed.run(small(changes), out=out, device=device, transport=transport, processes=2)

    return run


def loss(result):
    return result.summary["train_loss"]


def digest(result):
    return result.summary["weights_sha256"]


def moved(result, start):
    """From the weights of a run that hardly left its start."""
    after, before = weights(result.folder), weights(start.folder)
    return np.concatenate([(after[name] - before[name]).ravel() for name in sorted(after)])


@pytest.fixture
def agree(train):
    """Compares how far the weights moved, since a private head alone can bring the loss close."""

    def check(changes, tolerance=0.02, on_card=None):
        start = train(changes | {"rounds": 1, "method.lr": 1e-12}, "cpu")
        cpu, cuda = train(changes, "cpu"), train(changes | (on_card or {}))
        expected = moved(cpu, start)
        assert np.linalg.norm(moved(cuda, start) - expected) < tolerance * np.linalg.norm(expected)
        assert loss(cuda) == pytest.approx(loss(cpu), rel=tolerance)
        return cpu, cuda

    return check


class TestDefences:
    @pytest.mark.parametrize("pre", [[], ["nnm"], ["arc"], ["bucketing"]], ids="+".join)
    @pytest.mark.parametrize("rule", formulas.RULES)
    def test_they_agree_with_the_cpu(self, rule, pre):
        vectors = torch.randn(23, 5000, generator=torch.Generator().manual_seed(0))
        result = steadfed.aggregate(vectors.to(choose_device("cuda")), rule, f=2, pre=pre, seed=0)
        assert not result.is_cpu
        torch.testing.assert_close(result.cpu(), steadfed.aggregate(vectors, rule, f=2, pre=pre, seed=0))

    def test_the_reputation_bars_those_whom_it_bars_on_the_cpu(self, agree):
        flippers = [{"clients": 2, "attack": "sign_flip"}]
        changes = {"rounds": 24, "data.partition.clients": 8, "defence.reputation": True, "byzantine": flippers}
        cpu, cuda = (rounds(each.folder)[-1]["barred"] for each in agree(changes))
        assert cuda == cpu != []


class TestTraining:
    @pytest.mark.parametrize("head", ["shared", "ridge", "sgd", "shrink"])
    @pytest.mark.parametrize("compression", ["none", SHARED_MASK], ids=["dense", "randk"])
    def test_heads_agree_with_the_cpu_under_attack(self, agree, head, compression):
        agree(ATTACKED | {"model.head": head, "compression": compression})

    @pytest.mark.parametrize(
        "changes",
        [
            CNN,
            {"method": {"kind": "marina", "lr": 0.1, "p": 0.3, "clip": 0.5}},
            {"method.optimizer": "adam", "method.lr": 0.01, "method.schedule": "cosine"},
            {"compression": {"kind": "topk", "ratio": 0.3}, "defence.aggregator": "caf"},
            {"wire_type": "bfloat16", "method.local_steps": 2, "method.update_norm": 1},
            {"model.head": "shrink", "model.loss": "cross_entropy", "model.class_weights": "balanced"},
            {"model.backbone.site_means": True, "final_fit": True, "metrics": ["auroc", "brier"]},
        ],
        ids=str,
    )
    def test_other_settings_agree_with_the_cpu(self, agree, changes):
        agree(changes, 0.05)

    @pytest.mark.parametrize("changes", [{"model.head": "shared"}, {"model.backbone.site_means": True}, CNN], ids=str)
    def test_batched_clients_agree_with_single_ones_on_the_cpu(self, agree, changes):
        agree(ATTACKED | changes, 0.05, {"batch_clients": 5})

    def test_quantised_training_ends_near_the_cpus(self, train):
        """A card rounds with random numbers of its own."""
        cpu, cuda = (train({"compression": "quantize"}, device) for device in ("cpu", "cuda"))
        assert loss(cuda) == pytest.approx(loss(cpu), rel=0.05)

    @pytest.mark.parametrize(
        "attack", ["adaptive_ipm", "fang_krum", "fang_trim", "ipm", "label_flip", "mimic", "noise", "poisoned_fl"]
    )
    def test_attacks_leave_what_they_leave_on_the_cpu(self, train, attack):
        changes = {"byzantine": [{"clients": 1, "knowledge": "all", "attack": attack}]}
        assert loss(train(changes)) == pytest.approx(loss(train(changes, "cpu")), rel=0.05)

    def test_the_controls_agree_with_the_cpu(self, train):
        cpu, cuda = (train({"controls": True, "rounds": 2}, device).summary["controls"] for device in ("cpu", "cuda"))
        for name in cpu:
            assert cuda[name]["mean"] == pytest.approx(cpu[name]["mean"], abs=0.03), name


class TestOwnModules:
    @pytest.mark.parametrize("flattens", [False, True])
    @pytest.mark.parametrize("cell", ["LSTM", "GRU", "RNN"])
    def test_a_recurrent_network_trains_as_on_the_cpu(self, agree, cell, flattens):
        agree(own("Recurrent", cell=cell, flattens=flattens) | {"method.lr": 0.5})

    def test_attention_trains_as_on_the_cpu(self, agree):
        agree(own("Attention") | {"rounds": 3})


class TestRepeatability:
    @pytest.mark.parametrize(
        "changes",
        [
            CNN,
            {"model.backbone": "resnet18", "rounds": 2},
            CNN | {"model.precision": "bfloat16"},
            CNN | {"batch_clients": 5},
            {"compression": "quantize"},
            {"model.backbone": "support.my_models:Awkward"},
            own("Recurrent", dropout=0.3),
            own("Attention", dropout=0.1) | {"rounds": 3},
            own("Scatter"),
        ],
        ids=str,
    )
    def test_a_run_repeats_whatever_the_caller_has_set(self, train, changes):
        first = train(changes)
        torch.manual_seed(1)
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        assert digest(train(changes)) == digest(first)
        assert torch.backends.cudnn.benchmark
        assert torch.backends.cuda.matmul.allow_tf32

    @real_card
    @pytest.mark.parametrize(
        "changes",
        [ATTACKED | CNN | {"compression": SHARED_MASK}, ATTACKED | {"compression": "quantize", "model.head": "sgd"}],
        ids=["cnn", "quantize"],
    )
    def test_processes_give_the_same_weights(self, train, changes):
        assert digest(train(changes, transport="grpc")) == digest(train(changes))

    def test_a_resumed_run_gives_the_same_weights(self, train, tmp_path, monkeypatch):
        changes, save = own("Recurrent", dropout=0.3) | {"defence.reputation": True}, progress.save

        def failing(folder, done, **options):
            if done.round == 4:
                raise KeyboardInterrupt
            save(folder, done, **options)

        with monkeypatch.context() as patch:
            patch.setattr(progress, "save", failing)
            with pytest.raises(KeyboardInterrupt):
                train(changes)
        resumed = steadfed.run(
            small(changes), out=tmp_path / "run-0", resume=True, device="cuda", transport="inprocess"
        )
        assert digest(resumed) == digest(train(changes))

    @real_card
    def test_products_are_not_rounded_to_tf32(self):
        torch.backends.cuda.matmul.allow_tf32 = True
        x = torch.randn(512, 512, generator=torch.Generator().manual_seed(0)).to(choose_device("cuda"))
        exact = x.double() @ x.double()
        assert (x @ x - exact).norm() < 1e-5 * exact.norm()  # TF32 would be about 3e-4 off


class TestBfloat16:
    @pytest.mark.parametrize(
        "changes",
        [{}, CNN, own("Recurrent"), own("Attention") | {"rounds": 3}],
        ids=["mlp", "cnn", "lstm", "attention"],
    )
    def test_it_trains_nearly_as_float32_does(self, agree, train, changes):
        _, rounded = agree(changes, 0.3, {"model.precision": "bfloat16"})
        assert SIMULATED or digest(rounded) != digest(train(changes))


class TestSafetyNet:
    @pytest.mark.parametrize(
        "changes", [{}, {"model.loss": "cross_entropy", "model.head": "shrink"}, own("Recurrent")], ids=str
    )
    def test_sites_keep_what_they_keep_on_the_cpu(self, agree, changes):
        cpu, cuda = agree(changes | {"model.safety_net": True})
        assert cuda.summary["metric"]["mean"] == pytest.approx(cpu.summary["metric"]["mean"], abs=0.01)

    @pytest.mark.parametrize("changes", [{}, {"model.safety_net": True}, own("Recurrent")], ids=str)
    def test_a_model_from_the_card_predicts_alike_on_either_device(self, train, changes):
        site = min((train(changes).folder / "sites").iterdir())
        cpu, cuda = (SiteModel.load(site, choose_device(device)) for device in ("cpu", "cuda"))
        x = np.random.default_rng(0).uniform(0, 1, (50, *cpu.plan.data.input_shape))
        torch.testing.assert_close(cuda.scores(x).cpu(), cpu.scores(x), rtol=1e-3, atol=1e-3)
        assert len(answer(cuda, site, x)) == 51


class TestPrivacy:
    @pytest.mark.parametrize(
        "changes", [{}, CNN, own("Recurrent"), own("Attention")], ids=["mlp", "cnn", "lstm", "attention"]
    )
    def test_clipped_sums_agree_with_the_cpu(self, changes, caplog):
        from steadfed_core.models.shared import SharedModel
        from steadfed_worker.learning.examples import Examples
        from steadfed_worker.privacy.clipping import clipper_for
        from steadfed_worker.privacy.mixing import check_rows_stay_apart
        from support.private_sites import federation

        settings = federation({"schema.shape": [1, 8, 8], "model.backbone": "mlp"} | changes)
        x, sums = torch.randn(6, 1, 8, 8, generator=torch.Generator().manual_seed(0)), []
        for device in map(choose_device, ("cpu", "cuda")):
            shared = SharedModel(settings.model, settings.data, 0, device)
            check_rows_stay_apart(shared)
            rows = Examples(x.to(device), (torch.arange(6) % 2).to(device))
            sums.append(clipper_for(shared, settings.problem)(rows, 0.1, 0).cpu())
        assert sums[0].norm() > 0.01
        torch.testing.assert_close(sums[1], sums[0], rtol=1e-3, atol=1e-5)
        assert not caplog.records

    @pytest.mark.parametrize("changes", [{}, {"model.safety_net": True}], ids=str)
    def test_a_private_client_sends_what_it_sends_on_the_cpu(self, tmp_path, monkeypatch, changes):
        from steadfed_runtime.wire import federation_pb2 as pb
        from support import private_sites as sites

        replies = []
        for name in ("cpu", "cuda"):
            monkeypatch.setattr(sites, "CPU", choose_device(name))
            (tmp_path / name).mkdir()
            site = sites.client(tmp_path / name, changes, secret=bytes(32))
            replies.append((sites.vector(sites.ask(site, x=0.1)), sites.ask(site, 4, pb.FINAL, x=0.1).head.score))
        np.testing.assert_allclose(replies[1][0], replies[0][0], atol=1e-5)
        assert replies[1][1].metric == pytest.approx(replies[0][1].metric, abs=0.03)


@real_card
class TestDevices:
    @pytest.mark.parametrize("transport", ["inprocess", "grpc"])
    def test_running_out_of_memory_is_a_message(self, train, transport):
        with pytest.raises(steadfed.RunError, match=r"^the GPU ran out of memory when asked for"):
            train(own("Greedy"), transport=transport)
        assert loss(train({})) < 1

    def test_auto_takes_the_card_and_says_so(self, tmp_path):
        write_yaml(tmp_path / "small.yaml", small())
        said = command(tmp_path, "run", "small.yaml", "--transport", "inprocess")
        assert said.count(f"computing on cuda:0, {torch.cuda.get_device_name(0)}") == 1

    def test_the_last_card_can_be_named_and_the_next_cannot(self, train):
        changes, count = own("Recurrent", dropout=0.3), torch.cuda.device_count()
        assert digest(train(changes, f"cuda:{count - 1}")) == digest(train(changes, f"cuda:{count - 1}"))
        with pytest.raises(steadfed.InputError, match="PyTorch sees"):
            train({}, f"cuda:{count}")

    def test_stress_runs_its_cells_on_the_card(self, tmp_path):
        write_yaml(tmp_path / "small.yaml", small())
        cells = ["--attacks", "ipm", "--shares", "0.2", "--jobs", 2]
        command(tmp_path, "stress", "small.yaml", *cells, "--device", "cuda", "--out", "out")
        means = [json.loads(path.read_text())["outcome"]["mean"] for path in (tmp_path / "out/cells").iterdir()]
        assert len(means) == 2
        assert min(means) > 0.5


class TestLargeAndPretrained:
    def test_rows_on_disk_train_as_rows_on_the_card_do(self, train, monkeypatch):
        changes = CNN | {"model.safety_net": True, "final_fit": True}
        on_card = train(changes)
        monkeypatch.setattr(large, "_BUDGET", 0)
        monkeypatch.setattr(large, "_SMALL", 1)
        assert digest(train(changes)) == digest(on_card)

    @pytest.mark.parametrize("frozen_type", ["float32", pytest.param("bfloat16", marks=real_card)])
    @pytest.mark.parametrize("kind", ["timm", "transformer"])
    def test_adapters_end_near_the_cpus(self, train, tmp_path, kind, frozen_type):
        from support import tiny_models

        make = tiny_models.resnet if kind == "timm" else tiny_models.bert
        backbone = {"kind": kind, "name": str(make(tmp_path / "model")), "lora": {}, "frozen_type": frozen_type}
        changes = {"model.backbone": backbone, "model.head": "shared", "rounds": 3, "method.lr": 0.01}
        if kind == "transformer":
            rows = {"path": str(tiny_models.reviews(tmp_path / "rows")), "partition": "file", "target": "verdict"}
            changes["data"] = {"kind": "table", "task": "classification", "columns": {"review": "text"}, **rows}
        assert loss(train(changes)) == pytest.approx(loss(train(changes, "cpu")), rel=0.05)
