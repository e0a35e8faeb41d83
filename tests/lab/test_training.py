"""Whole runs, in one process."""

import contextlib
import hashlib

import numpy as np
import pytest
import torch

import steadfed
from support.combinations import COMPRESSIONS, METHODS, PAIRWISE, learns
from support.experiments import regression_file, rounds, run_small, summary, weights


@pytest.mark.parametrize("combination", PAIRWISE, ids="-".join)
def test_any_two_choices_together_learn_under_attack(tmp_path, combination):
    assert learns(tmp_path, combination)


@pytest.mark.parametrize("combination", PAIRWISE[::5], ids="-".join)
def test_without_the_defence_they_do_not(tmp_path, combination):
    with contextlib.suppress(steadfed.DivergedError):
        assert not learns(tmp_path, combination, {"defence": {"aggregator": "mean"}, "method.clip": None})


@pytest.mark.parametrize("p", [1, 0.3])
def test_marina_with_everyone_and_the_mean_is_gradient_descent(tmp_path, p):
    """With whole batches the differences telescope, so it holds for any p."""
    x, y = regression_file(tmp_path / "data.npz")
    data = {"kind": "arrays", "path": str(tmp_path / "data.npz"), "task": "regression", "standardize": False}
    settings = {
        "rounds": 12,
        "seed": 4,
        "data": data | {"partition": {"kind": "column", "column": "site"}},
        "model": {"backbone": "identity", "head": {"kind": "shared", "bias": False}, "l2": 0.1},
        "method": {"kind": "marina", "lr": 0.05, "p": p, "batch_size": 1000},
        "defence": {"aggregator": "mean"},
    }
    result = run_small(tmp_path / "run", settings)
    torch.manual_seed(4)
    w = torch.nn.Linear(4, 1, bias=False).weight.detach().double().numpy()[0]
    for _ in range(12):
        w = w - 0.05 * (2 * x.T @ (x @ w - y) / len(y) + 0.1 * w)
    np.testing.assert_allclose(weights(result.folder)["head.weight"][0], w, atol=1e-6)
    assert result.summary["train_loss"] == pytest.approx(((x @ w - y) ** 2).mean() + 0.05 * w @ w, rel=1e-5)
    assert {record["kind"] for record in rounds(result.folder)[1:]} == ({"full"} if p == 1 else {"full", "difference"})


def test_over_the_roster_a_step_is_the_rule_on_everyones_last_momentum(tmp_path):
    x, y = regression_file(tmp_path / "data.npz", sites=5)
    data = {"kind": "arrays", "path": str(tmp_path / "data.npz"), "task": "regression", "standardize": False}
    settings = {
        "rounds": 12,
        "data": data | {"partition": {"kind": "column", "column": "site"}},
        "model": {"backbone": "identity", "head": {"kind": "shared", "bias": False}},
        "method": {"kind": "momentum", "lr": 0.05, "beta": 0.6, "batch_size": 1000},
        "cohort.size": 2,
        "defence": {"over": "roster", "full_f": 1},
    }
    folder = run_small(tmp_path / "run", settings).folder
    torch.manual_seed(0)
    w, momenta = torch.nn.Linear(4, 1, bias=False).weight.detach().double().numpy()[0], np.zeros((5, 4))
    for record in rounds(folder):
        for site in map(int, record["cohort"]):
            a, b = x[30 * site : 30 * site + 30], y[30 * site : 30 * site + 30]
            momenta[site] = 0.6 * momenta[site] + 0.4 * 2 * a.T @ (a @ w - b) / 30
        w = w - 0.05 * np.sort(momenta, axis=0)[1:4].mean(0)
    assert [len(record["cohort"]) for record in rounds(folder)] == [5] + [2] * 11
    np.testing.assert_allclose(weights(folder)["head.weight"][0], w, atol=1e-6)


def test_mse_is_in_the_targets_own_units_and_the_site_keeps_the_model_that_scored_it(tmp_path):
    rng = np.random.default_rng(0)
    x = 50 + 7 * rng.normal(size=(60, 3))
    y, is_train = 1000 + 30 * x[:, 0] + 100 * rng.normal(size=60), np.arange(60) < 40
    np.savez(tmp_path / "a.npz", x=x, y=y, is_train=is_train)
    data = {"kind": "arrays", "path": str(tmp_path / "a.npz"), "task": "regression", "partition": "file"}
    result = run_small(tmp_path / "run", {"data": data, "defence.f": 0})
    w = weights(result.folder / "sites" / "a")
    scaled = (x[40:] - x[:40].mean(0)) / x[:40].std(0)
    features = np.maximum(scaled @ w["backbone.1.weight"].T + w["backbone.1.bias"], 0)
    predicted = (features @ w["site_head.weight"][0] + w["site_head.bias"]) * y[:40].std() + y[:40].mean()
    assert result.summary["metric"]["mean"] == pytest.approx(((predicted - y[40:]) ** 2).mean(), rel=1e-4)


@pytest.mark.parametrize("backbone", ["linear", "cnn", "mnist_cnn", "resnet18"])
def test_every_backbone_trains(tmp_path, backbone):
    rng = np.random.default_rng(0)
    y = np.arange(12) % 2
    np.savez(tmp_path / "a.npz", x=(rng.integers(100, size=(12, 8, 8, 3)) + 99 * y[:, None, None, None]), y=y)
    settings = {
        "data": {"kind": "arrays", "path": str(tmp_path / "a.npz"), "task": "classification", "partition": "file"},
        "model": {"backbone": backbone, "loss": "cross_entropy"},
        "method": {"kind": "momentum", "lr": 0.0001, "beta": 0},
        "defence.f": 0,
    }
    early, late = (run_small(tmp_path / str(n), settings | {"rounds": n}).summary for n in (1, 2))
    assert late["train_loss"] < early["train_loss"]


def test_the_run_folder(tmp_path):
    result = run_small(tmp_path, {"byzantine": [{"clients": 1, "attack": "label_flip"}]})
    found, log, w = result.summary, rounds(tmp_path), weights(tmp_path)
    assert found == summary(tmp_path)
    assert (found["format"], found["rounds"], found["failed_rounds"], found["parameters"]) == (1, 6, 0, 65 * 16)
    flat = w["backbone.1.weight"].tobytes() + w["backbone.1.bias"].tobytes()
    assert found["weights_sha256"] == hashlib.sha256(flat).hexdigest()
    scores = found["metric"]["per_client"]
    assert list(scores) == [f"client-0{i}" for i in range(5)]
    assert found["metric"]["mean"] == pytest.approx(np.mean(list(scores.values())))
    assert found["metric"]["worst"] == min(scores.values())
    assert [record["round"] for record in log] == [1, 2, 3, 4, 5, 6]
    assert found["bytes"]["up"] == sum(record["bytes_up"] for record in log)
    for path in (tmp_path / "server.yaml", tmp_path / "coordinator" / "run.json"):
        assert "byzantine" not in path.read_text()
    again = steadfed.run(tmp_path / "experiment.yaml", transport="inprocess", out=tmp_path / "again", device="cpu")
    assert again.summary["weights_sha256"] == found["weights_sha256"]


def test_the_seed_matters_and_evaluation_does_not(tmp_path):
    changes = [{}, {"evaluate_every": 100}, {"seed": 1}]
    a, b, c = (run_small(tmp_path / str(i), {"model.head": "sgd"} | change).summary for i, change in enumerate(changes))
    assert a["weights_sha256"] == b["weights_sha256"] != c["weights_sha256"]


@pytest.mark.parametrize(("compression", "size"), [("none", 4160), ("shared", 4 * 312), ("quantize", 4 + 780)])
def test_compression_shrinks_what_is_sent(tmp_path, compression, size):
    run_small(tmp_path, {"compression": COMPRESSIONS[compression], "evaluate_every": 6})
    assert size < rounds(tmp_path)[2]["bytes_by_client"]["client-00"][0] < size + 25


def test_divergence_stops_the_run_and_saves_no_model(tmp_path):
    with pytest.raises(steadfed.DivergedError, match=r"diverged(.|\n)*Lower method\.lr"):
        run_small(tmp_path, {"model.head": "shared", "method.lr": 1000, "rounds": 50})
    assert not list(tmp_path.rglob("model.safetensors"))


def test_an_existing_folder_is_never_overwritten(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(steadfed.InputError, match="never overwritten"):
        run_small(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("method", ["clipped", "marina"])
def test_bfloat16_halves_the_traffic_and_sites_still_end_with_the_exact_model(tmp_path, method):
    settings = {"rounds": 40, "method": METHODS[method], "compression": COMPRESSIONS["shared"], "cohort.size": 3}
    full, half = (
        run_small(tmp_path / kind, settings | {"wire_type": kind}).summary for kind in ("float32", "bfloat16")
    )
    assert half["train_loss"] == pytest.approx(full["train_loss"], rel=0.01)
    for direction in ["up", "down"] if method == "clipped" else ["up"]:
        assert half["bytes"][direction] < 0.6 * full["bytes"][direction]
    for name, values in weights(tmp_path / "bfloat16").items():
        np.testing.assert_array_equal(weights(tmp_path / "bfloat16/sites/client-00")[name], values)
