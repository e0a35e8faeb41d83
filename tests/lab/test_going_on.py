"""A run that is resumed with more rounds, other sites or other deadlines."""

import json
import resource

import numpy as np
import pytest

import steadfed
from steadfed_runtime import storage
from support.experiments import MARINA, STATEFUL, interrupted, rounds, run_small

COSINE = {"method.schedule": {"kind": "cosine", "warmup": 1}}


@pytest.mark.parametrize(
    "settings",
    [
        STATEFUL | {"method.optimizer": "adam", "method.lr": 0.01, "wire_type": "bfloat16"},
        MARINA | {"defence.reputation": True},
    ],
)
def test_more_rounds_give_the_run_that_had_them_from_the_start(tmp_path, settings):
    run_small(tmp_path / "run", settings | {"rounds": 4, "evaluate_every": 9})
    longer = settings | {"rounds": 7, "evaluate_every": 5, "cohort.deadline": 5}
    found, expected = run_small(tmp_path / "run", longer, resume=True), run_small(tmp_path / "calm", longer)
    for key in ("weights_sha256", "rounds", "metric"):
        assert found.summary[key] == expected.summary[key]
    assert [record["round"] for record in rounds(found.folder)] == list(range(1, 8))
    assert steadfed.run(found.folder / "experiment.yaml", out=found.folder, resume=True).summary == found.summary


@pytest.mark.parametrize(
    ("settings", "length", "message"),
    [(COSINE, 9, "method.schedule.*\n.*start_from"), ({"final_fit": True}, 9, "final_fit"), ({}, 1, "already run 1")],
)
def test_a_length_that_cannot_change_is_refused_with_the_reason(tmp_path, monkeypatch, settings, length, message):
    interrupted(tmp_path, settings, monkeypatch, at=2)
    with pytest.raises(steadfed.InputError, match=message):
        run_small(tmp_path, settings | {"rounds": length}, resume=True)
    assert json.loads((tmp_path / "coordinator/run.json").read_text())["settings"]["rounds"] == 6


@pytest.fixture
def among(tmp_path):
    """Runs or resumes on the tables of those sites. Each letter of `changed` has other rows than usual."""

    def run(names, length, changed="", **more):
        (folder := tmp_path / f"tables-{names}-{changed}").mkdir(exist_ok=True)
        for name in names:
            x = np.random.default_rng([ord(name), name in changed]).normal(size=(40, 2))
            (folder / f"{name}.csv").write_text("\n".join(["u,v,y", *(f"{u},{v},{u - v}" for u, v in x)]))
        data = {"kind": "table", "path": str(folder), "target": "y", "task": "regression", "partition": "file"}
        settings = {"data": data, "rounds": length, "evaluate_every": 99} | more
        return run_small(tmp_path / "run", settings, resume=(tmp_path / "run").exists())

    return run


def test_sites_join_and_leave_but_none_may_change_its_rows(among):
    among("bcd", 2)
    with pytest.raises(steadfed.InputError, match=r"no round left .* \(a\).\nRaise rounds"):
        among("abcd", 2)
    result = among("acd", 4)
    assert set(result.summary["metric"]["per_client"]) == set("acd")
    assert result.summary["metric"]["worst"] < 0.2
    with pytest.raises(steadfed.InputError, match="for b, has changed"):
        among("abcd", 5, changed="b")
    with pytest.raises(steadfed.InputError, match="needs at least 3 replies"):
        among("ac", 5)
    among("abcd", 5)
    assert ["".join(record["cohort"]) for record in rounds(result.folder)] == ["bcd", "bcd", "acd", "acd", "abcd"]


def test_a_folder_with_one_hash_for_all_sites_takes_a_newcomer(among):
    file = among("bcde", 1).folder / "data.json"
    file.write_text(json.dumps({key: json.loads(file.read_text())[key] for key in ("format", "sha256")}))
    with pytest.raises(steadfed.InputError, match="has changed"):
        among("abcde", 2, changed="c")
    with pytest.raises(steadfed.InputError, match="Resume it once with all"):
        among("bcd", 2)
    assert set(among("abcde", 2).summary["metric"]["per_client"]) == set("abcde")


def test_among_attackers_the_sites_cannot_change(among):
    attackers = [{"clients": 1, "attack": "sign_flip"}]
    among("abc", 1, byzantine=attackers)
    with pytest.raises(steadfed.InputError, match="attackers' names and rows"):
        among("abcd", 2, byzantine=attackers)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("file", ["run.json", "server.yaml", "data.json", "experiment.yaml"])
def test_a_disk_that_is_full_at_a_first_write_leaves_a_folder_that_starts(tmp_path, monkeypatch, file, resume):
    before, write = resource.getrlimit(resource.RLIMIT_FSIZE), storage.write_file

    def on_a_full_disk(path, *arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10 if path.name == file else before[0], before[1]))
        try:
            write(path, *arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_file", on_a_full_disk)
        with pytest.raises(steadfed.RunError, match=f"cannot write .*{file}.*free some space"):
            run_small(tmp_path, {"rounds": 1})
    assert run_small(tmp_path, {"rounds": 1}, resume=resume).summary["rounds"] == 1
