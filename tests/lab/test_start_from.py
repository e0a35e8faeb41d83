"""`start_from`: a run that begins with another's weights and scaling."""

import shutil

import pytest

import steadfed
from steadfed._experiment.scores import final_plan
from support.experiments import MARINA, interrupted, run_small, small, summary, weights, write_yaml

# Whole batches and no memory, so that the weights are all that a run carries from round to round.
PLAIN = {
    "model.head": "shared",
    "method": {"kind": "momentum", "lr": 0.1, "beta": 0, "batch_size": 10_000},
    "evaluate_every": 99,
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run_small(tmp_path_factory.mktemp("first"), PLAIN | {"rounds": 3}).folder


def test_two_runs_in_a_row_are_one_long_run(first, tmp_path):
    file = write_yaml(tmp_path / "next.yaml", small(PLAIN | {"rounds": 2, "start_from": "earlier"}))
    shutil.copytree(first, tmp_path / "earlier")
    second = steadfed.run(file, out=tmp_path / "second", transport="inprocess", device="cpu")
    whole = run_small(tmp_path / "whole", PLAIN | {"rounds": 5})
    assert second.summary["weights_sha256"] == whole.summary["weights_sha256"]


def test_other_sites_get_the_scaling_that_the_weights_were_trained_with(first, tmp_path):
    settings = PLAIN | {"rounds": 1, "data.partition": {"kind": "shards", "clients": 7}, "method.lr": 1e-9}
    cold, warm = run_small(tmp_path / "cold", settings), run_small(tmp_path / "warm", settings | {"start_from": first})
    assert final_plan(warm.folder).data.scaling == final_plan(first).data.scaling
    assert final_plan(cold.folder).data.scaling != final_plan(first).data.scaling
    assert weights(warm.folder)["head.weight"] == pytest.approx(weights(first)["head.weight"], abs=1e-6)
    assert '"summary"' not in next(warm.folder.glob("sites/*/disclosures.jsonl")).read_text()


def test_it_resumes_from_its_first_round_without_the_earlier_folder(first, tmp_path, monkeypatch):
    settings = MARINA | {"model.head": "shared", "rounds": 2, "start_from": shutil.copytree(first, tmp_path / "old")}
    calm = run_small(tmp_path / "calm", settings)
    interrupted(tmp_path / "run", settings, monkeypatch, at=1)
    shutil.rmtree(tmp_path / "old")
    run_small(tmp_path / "run", settings, resume=True)
    assert summary(tmp_path / "run")["weights_sha256"] == calm.summary["weights_sha256"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.backbone.widths": [8]}, "another model: it differs in backbone"),
        ({"model.head": "ridge"}, "another model: it differs in head"),
        ({"data.standardize": False}, "other data settings: .*standardize"),
        ({"start_from": "nowhere"}, "nowhere is not a finished run's folder"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_anything_is_written(first, tmp_path, change, message):
    with pytest.raises(steadfed.InputError, match=message):
        run_small(tmp_path / "run", PLAIN | {"start_from": first} | change)
    assert not (tmp_path / "run").exists()


def test_a_damaged_model_is_refused(first, tmp_path):
    model = shutil.copytree(first, tmp_path / "old") / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-4] + b"abcd")
    with pytest.raises(steadfed.InputError, match="is damaged"):
        run_small(tmp_path / "run", PLAIN | {"start_from": model.parent})


@pytest.mark.parametrize(("change", "warns"), [({}, False), ({"seed": 1}, True), ({"patience": 2}, True)])
def test_it_warns_if_held_out_rows_may_have_trained(first, tmp_path, caplog, change, warns):
    run_small(tmp_path / "run", PLAIN | {"start_from": first, "rounds": 1} | change)
    assert ("flatter the model" in caplog.text) == warns


def test_a_private_run_takes_the_scaling_without_a_summary(first, tmp_path):
    private = {"privacy": {"epsilon": 3, "delta": 1e-5, "clip": 1}, "method.batch_size": 32, "rounds": 2}
    warm = run_small(tmp_path / "run", PLAIN | private | {"start_from": first})
    assert final_plan(warm.folder).data.scaling == final_plan(first).data.scaling
    assert warm.summary["failed_rounds"] == 0
    assert 0 < warm.summary["privacy"]["epsilon"] <= 3
