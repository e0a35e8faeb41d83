"""`patience`: a run stops when its sites' validation rows show no more gain, and keeps the best model."""

import numpy as np
import pytest
import torch

import steadfed
from steadfed_server.rounds.patience import Best, after_evaluation
from steadfed_server.store.run_folder import read_log
from support.experiments import interrupted, rounds, run_small, server_file, summary, weights
from support.wire import site_tables, worker


@pytest.fixture
def noisy(tmp_path):
    """Few rows of many inputs and a weak signal, which a linear model first learns and then overfits."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=240)
    x = 0.3 * signal[:, None] + rng.normal(size=(240, 150))
    np.savez(tmp_path / "rows.npz", x=x, y=signal + rng.normal(size=240))
    data = {"kind": "arrays", "path": str(tmp_path / "rows.npz"), "task": "regression"}
    return {
        "data": data | {"partition": {"kind": "iid", "clients": 3}},
        "model": {"backbone": "identity", "head": "shared"},
        "method": {"kind": "momentum", "lr": 0.01, "beta": 0.5, "batch_size": 100},
        "defence": {"aggregator": "mean"},
        "rounds": 200,
        "evaluate_every": 2,
        "patience": 3,
    }


SHORT_DOWNLINK = {"compression": {"kind": "randk", "ratio": 0.5, "shared_mask": True}, "model.safety_net": True}


@pytest.mark.parametrize("more", [{}, SHORT_DOWNLINK])
def test_it_stops_and_everyone_keeps_the_best_model(noisy, tmp_path, more):
    found = run_small(tmp_path / "run", noisy | more).summary
    assert 2 < found["best_round"] == found["rounds"] - 3 * 2 < 100
    until_then = run_small(tmp_path / "short", noisy | more | {"rounds": found["best_round"]}).summary
    for key in ("weights_sha256", "metric", "best_round"):
        assert found[key] == until_then[key]
    for site in (tmp_path / "run/sites").iterdir():
        assert (weights(site)["head.weight"] == weights(tmp_path / "run")["head.weight"]).all()
    *tried, kept = read_log(tmp_path / "run/evaluations.jsonl")
    assert (kept["kept"], tried[-1]["round"]) == (True, found["rounds"])
    assert kept["validation_loss"] == tried[-4]["validation_loss"] != tried[-1]["validation_loss"]
    if not more:
        assert (
            found["metric"]["mean"]
            < run_small(tmp_path / "long", noisy | {"patience": None, "evaluate_every": 200}).summary["metric"]["mean"]
        )


def test_the_test_rows_have_no_say(noisy, tmp_path):
    rows, found = dict(np.load(tmp_path / "rows.npz")), []
    rows["is_train"] = np.arange(240) % 5 > 0
    for sign in (1, -1):
        np.savez(tmp_path / "rows.npz", **rows | {"y": np.where(rows["is_train"], rows["y"], sign * rows["y"])})
        found.append(run_small(tmp_path / f"run{sign}", noisy).summary)
    assert found[0]["weights_sha256"] == found[1]["weights_sha256"]
    assert found[0]["metric"] != found[1]["metric"]


def test_it_resumes_exactly_and_goes_on_with_more_patience(noisy, tmp_path, monkeypatch):
    calm = run_small(tmp_path / "calm", noisy).summary
    interrupted(tmp_path / "run", noisy, monkeypatch, at=calm["rounds"])
    for change in ({}, {}, {"rounds": 300}):
        found = run_small(tmp_path / "run", noisy | change, resume=True).summary
        assert [found[key] for key in ("weights_sha256", "rounds")] == [calm["weights_sha256"], calm["rounds"]]
    longer = run_small(tmp_path / "run", noisy | {"patience": 5}, resume=True).summary
    assert longer["rounds"] == run_small(tmp_path / "five", noisy | {"patience": 5}).summary["rounds"] > calm["rounds"]
    assert len(rounds(tmp_path / "run")) == longer["rounds"]


def test_less_patience_still_hands_out_the_model(noisy, tmp_path, monkeypatch):
    calm = run_small(tmp_path / "calm", noisy).summary
    interrupted(tmp_path / "run", noisy, monkeypatch, at=calm["rounds"])
    assert run_small(tmp_path / "run", noisy | {"patience": 1}, resume=True).summary["metric"] == calm["metric"]
    assert len(list(tmp_path.glob("run/sites/*/model.safetensors"))) == 3


def test_final_fit_gives_way_with_a_note(noisy, tmp_path, caplog):
    found = [run_small(tmp_path / str(on), noisy | {"rounds": 6, "final_fit": on}).summary for on in (False, True)]
    assert found[0]["weights_sha256"] == found[1]["weights_sha256"]
    assert caplog.text.count("there is no final_fit") == 1


def test_privacy_is_refused(noisy, tmp_path):
    with pytest.raises(steadfed.InputError, match="Remove patience"):
        run_small(tmp_path / "run", noisy | {"privacy": {"epsilon": 3, "delta": 1e-5, "clip": 1}})


@pytest.mark.parametrize(("honest", "lie", "stale"), [(0.99, 1e30, 0), (1.01, 0.0, 1)])
def test_liars_can_neither_end_a_run_nor_keep_it_going(honest, lie, stale):
    best = Best(1, torch.zeros(1), dict.fromkeys("abcde", 1.0))
    latest = Best(2, torch.ones(1), dict.fromkeys("abc", honest) | dict.fromkeys("de", lie))
    assert after_evaluation(best, latest, liars=2).stale == stale
    assert after_evaluation(best, latest, liars=0).stale != stale


def test_over_sockets_a_site_keeps_back_a_loss_on_too_few_rows(tmp_path, roles):
    schema = site_tables(tmp_path, "abc")
    (tmp_path / "policy.yaml").write_text("{approve: auto, min_rows: 10}")
    settings = {"schema": schema, "rounds": 99, "evaluate_every": 1, "patience": 2, "method.lr": 2.5, "defence.f": 0}
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", settings))
    for role in [*(worker(roles, server.address, n, *["--policy", "policy.yaml"] * (n == "c")) for n in "abc"), server]:
        role.wait()
    assert (summary(tmp_path / "run")["best_round"], summary(tmp_path / "run")["rounds"]) == (1, 3)
    assert {tuple(each["validation_loss"]) for each in read_log(tmp_path / "run/evaluations.jsonl")} == {("a", "b")}
    assert (weights(tmp_path / "c")["head.weight"] == weights(tmp_path / "run")["head.weight"]).all()
