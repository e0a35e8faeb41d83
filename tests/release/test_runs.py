"""A release's experiment files mean what they meant, and its half-finished runs end where it ended them."""

import json
from pathlib import Path

import pytest

import steadfed
from release import stored
from release.alike import assert_same_run, assert_same_tensors, read_columns
from release.stored import HALF, IN_PROCESS, ROUNDS, SITES
from release.surface import file_keys, lost


def assert_resumed(folder, half, finished):
    """The first half's lines hold times, so they would differ had those rounds run again."""
    kept = (half / "rounds.jsonl").read_text()
    assert len(kept.splitlines()) == HALF
    assert (folder / "rounds.jsonl").read_text().startswith(kept)
    assert_same_run(folder, finished)


def assert_same_site_models(folder, expected):
    for site in SITES:
        assert_same_tensors(folder / site / "model.safetensors", expected / site / "model.safetensors")


@pytest.mark.parametrize("name", stored.FINISHED)
def test_an_experiment_file_trains_the_same_model(root, tmp_path, name):
    result = steadfed.run(
        f"{name}.yaml", overrides={"rounds": ROUNDS}, out=tmp_path, transport="inprocess", device="cpu"
    )
    assert_same_run(result.folder, root / "finished" / name)


@pytest.mark.parametrize("name", stored.HALVED)
def test_a_half_finished_run_resumes_to_the_same_end(root, command, name):
    half, finished = root / "half" / name, root / "finished" / name
    folder = stored.copy(half, "resumed")
    command("run", "--resume", "--out", folder, *IN_PROCESS)
    assert_resumed(folder, half, finished)
    assert_same_site_models(folder / "sites", finished / "sites")


@pytest.mark.parametrize("name", stored.APART)
def test_a_server_and_its_workers_resume_to_the_same_end(root, today, name):
    half, finished = Path("apart", name, "half"), Path("apart", name, "finished")
    folder = stored.copy(half, "resumed")
    stored.finish_apart(root, folder, today, today)
    assert_resumed(folder / "run", half / "run", finished / "run")
    assert_same_site_models(folder, finished)


@pytest.mark.parametrize("name", stored.FINISHED)
def test_a_finished_run_opens_with_its_own_file_and_keeps_its_summary(root, name):
    folder = stored.copy(root / "finished" / name, "opened")
    result = steadfed.run(f"{name}.yaml", overrides={"rounds": ROUNDS}, out=folder, resume=True, transport="inprocess")
    assert not lost(json.loads((root / "finished" / name / "summary.json").read_text()), result.summary)


@pytest.mark.parametrize("name", ["momentum", "marina"])
def test_a_finished_run_takes_more_rounds_and_starts_another(root, tmp_path, name):
    def run(out, resume=False, **overrides):
        return steadfed.run(f"{name}.yaml", overrides=overrides, out=out, resume=resume, transport="inprocess").folder

    old = root / "finished" / name
    longer = run(stored.copy(old, "longer"), resume=True, rounds=ROUNDS + 2)
    assert_same_tensors(longer / "model.safetensors", run(tmp_path / "whole", rounds=ROUNDS + 2) / "model.safetensors")
    warm = run(tmp_path / "warm", rounds=1, start_from=old, **{"method.lr": 1e-12})
    assert_same_tensors(warm / "model.safetensors", old / "model.safetensors")


def test_finished_runs_are_reported_alone_and_together(root, command, tmp_path):
    for folder in ("finished/marina", "finished/study", "apart/momentum/finished/run"):
        command("report", folder, "--out", page := tmp_path / f"{Path(folder).name}.html")
        assert all(site in page.read_text("utf-8") for site in SITES)
    command("report", "finished/momentum", "finished/roster", "--out", page := tmp_path / "both.html")
    assert all(name in page.read_text("utf-8") for name in ("momentum", "roster"))


def test_the_coordinators_file_from_init_opens(root, today, tmp_path):
    server = today.start(
        root, "server", "study-server.yaml", "--out", tmp_path, "--listen", "127.0.0.1:0", "--log=json"
    )
    assert server.event("listening")["address"].startswith("127.0.0.1:")
    server.kill()


@pytest.mark.parametrize("name", stored.STRESSED)
def test_a_stress_test_reuses_every_cell(root, command, name):
    old = root / "stress" / name
    folder = stored.copy(old, "resumed")
    for derived in ("results.csv", "worst.csv", "summary.json", "heatmap.html"):
        (folder / derived).unlink()
    command(*json.loads(old.with_suffix(".json").read_text()), "--out", folder, "--resume")
    assert sorted(path.name for path in folder.glob("cells/*")) == sorted(path.name for path in old.glob("cells/*"))
    assert not lost(file_keys(old), file_keys(folder))
    for table in ("results.csv", "worst.csv"):  # with each cell's seconds, which another run would not repeat
        assert read_columns(old / table).items() <= read_columns(folder / table).items()
