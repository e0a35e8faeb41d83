"""`final_fit`: scores come from rows that were held out, and the saved model has seen them all."""

import json

import numpy as np
import pytest

from steadfed_server.store.run_folder import final_claims, stored_federation
from support.experiments import (
    interrupted,
    regression_file,
    run_small,
    server_file,
    small,
    stress_outcomes,
    summary,
    weights,
)


def settings(folder, shift=0.0, **more):
    """`shift` is added to the test rows' targets."""
    regression_file(path := folder / f"{shift}.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"y": arrays["y"] + shift * ~arrays["is_train"]})
    data = {
        "kind": "arrays",
        "path": str(path),
        "task": "regression",
        "partition": {"kind": "column", "column": "site"},
    }
    return {"data": data, "model": {"backbone": "identity", "head": "shrink"}, "final_fit": True, **more}


@pytest.mark.parametrize(
    ("rounds", "scored", "head"), [(1, 1, "shrink"), (2, 1, "shared"), (3, 2, "shared"), (10, 7, "shrink")]
)
def test_the_scores_are_those_of_a_run_that_never_trains_on_test_rows(tmp_path, rounds, scored, head):
    more = {"rounds": rounds, "model.head": head, "evaluate_every": 1}
    found = run_small(tmp_path / "a", settings(tmp_path, **more)).summary
    apart = run_small(tmp_path / "b", settings(tmp_path, **more | {"rounds": scored, "final_fit": False})).summary
    assert [found[key] for key in ("metric", "metrics", "constant")] == [
        apart[key] for key in ("metric", "metrics", "constant")
    ]
    lines = map(json.loads, (tmp_path / "a/evaluations.jsonl").read_text().splitlines())
    assert [line["round"] for line in lines if line["metric"]] == list(range(1, scored + 1))

    run_small(tmp_path / "c", settings(tmp_path, 30.0, **more))
    for site in (tmp_path / "a/sites").iterdir():
        assert weights(tmp_path / "c/sites" / site.name)["site_head.bias"] > weights(site)["site_head.bias"] + 0.01


@pytest.mark.parametrize("at", [7, 8, 10])
def test_resuming_around_the_scored_round(tmp_path, monkeypatch, at):
    interrupted(tmp_path / "run", chosen := settings(tmp_path, rounds=10), monkeypatch, at)
    found, calm = run_small(tmp_path / "run", chosen, resume=True).summary, run_small(tmp_path / "calm", chosen).summary
    assert (found["weights_sha256"], found["metric"]) == (calm["weights_sha256"], calm["metric"])


def test_a_site_that_missed_the_scored_round_counts_as_unreported(tmp_path):
    run_small(run := tmp_path / "run", settings(tmp_path, rounds=2))
    scored, last = map(json.loads, (run / "evaluations.jsonl").read_text().splitlines())
    absent, _ = scored["train_loss"].popitem()
    (run / "evaluations.jsonl").write_text(f"{json.dumps(scored)}\n{json.dumps(last)}\n")
    assert set(final_claims(run, stored_federation(run))["train_loss"]) == set(last["train_loss"]) - {absent}


def test_controls_and_stress_score_held_out_rows_too(tmp_path):
    """A model that had seen the shifted test rows would come much nearer to them."""
    chosen = settings(tmp_path, 30.0, rounds=10, controls=True, **{"method.beta": 0})
    found = run_small(tmp_path / "run", chosen).summary
    assert [each["mean"] for each in found["controls"].values()] == pytest.approx([900] * 3, rel=0.1)
    assert stress_outcomes(small(chosen), ["mimic"])[0].mean == found["metric"]["mean"]


def test_a_coordinator_alone_reports_the_scored_round(tmp_path, roles):
    regression_file(tmp_path / "a.npz")
    server = roles.server(server_file(tmp_path / "s.yaml", "a", {"defence.f": 0, "final_fit": True}))
    roles.start("worker", "--server", server.address, "--data", "a.npz", "--state", "a").wait()
    server.wait()
    last = server.events("evaluation")[-1]
    assert (last["round"], last["median"]) == (3, summary(tmp_path / "run")["metric"]["median"])
    assert "round 3" in (tmp_path / "run/report.html").read_text()
