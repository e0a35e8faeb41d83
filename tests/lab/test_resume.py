"""Interruptions, full disks and damaged files."""

import resource

import pytest

import steadfed
from steadfed_server.store import progress
from support.experiments import MARINA, STATEFUL, interrupted, rounds, run_small


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "settings",
    [STATEFUL, MARINA, {"defence.aggregator": "centered_clip"}, {"defence.over": "roster", "cohort.size": 2}],
)
@pytest.mark.parametrize("damaged", [False, True])
def test_resuming_gives_the_same_weights_even_from_the_checkpoint_before(tmp_path, monkeypatch, settings, damaged):
    settings = settings | {"rounds": 14}
    interrupted(tmp_path / "run", settings, monkeypatch)
    if damaged:
        flip_a_byte(tmp_path / "run/coordinator/checkpoint-8.safetensors")
    found, expected = run_small(tmp_path / "run", settings, resume=True), run_small(tmp_path / "calm", settings)
    assert found.summary["weights_sha256"] == expected.summary["weights_sha256"]
    assert [record["round"] for record in rounds(found.folder)] == list(range(1, 15))
    assert run_small(tmp_path / "run", settings, resume=True).summary == found.summary


@pytest.mark.parametrize("owner", ["coordinator", "sites/client-00"])
def test_damage_with_nothing_to_fall_back_on_is_explained_and_nothing_is_deleted(tmp_path, monkeypatch, owner):
    interrupted(tmp_path, {"rounds": 14}, monkeypatch)
    files = sorted((tmp_path / owner).glob("checkpoint-*"))
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(steadfed.InputError, match=r"checkpoint-8\.safetensors is damaged.*Restore"):
        run_small(tmp_path, {"rounds": 14}, resume=True)
    assert sorted((tmp_path / owner).glob("checkpoint-*")) == files


@pytest.mark.parametrize(("limit", "file"), [(3000, "client-00/checkpoint-9"), (7000, "coordinator/checkpoint-9")])
def test_a_full_disk_loses_no_checkpoint(tmp_path, monkeypatch, limit, file):
    """A limit on the size of files makes writes fail part-way, as a full disk does."""
    settings, before = {"rounds": 14, "evaluate_every": 14}, resource.getrlimit(resource.RLIMIT_FSIZE)
    save = progress.save

    def then_fill_the_disk(folder, done, **options):
        save(folder, done, **options)
        if done.round == 8:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))

    with monkeypatch.context() as patch:
        patch.setattr(progress, "save", then_fill_the_disk)
        try:
            with pytest.raises(steadfed.RunError, match=f"cannot write .*{file}.*free some space"):
                run_small(tmp_path / "run", settings)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    found, expected = run_small(tmp_path / "run", settings, resume=True), run_small(tmp_path / "calm", settings)
    assert found.summary["weights_sha256"] == expected.summary["weights_sha256"]


def test_changed_settings_are_refused_by_name(tmp_path, monkeypatch, roles):
    interrupted(tmp_path / "run", {"rounds": 14}, monkeypatch)
    with pytest.raises(steadfed.InputError, match=r"changed settings: method\.lr, defence\.f\."):
        run_small(tmp_path / "run", {"rounds": 14, "method.lr": 0.3, "defence.f": 2}, resume=True)
    refused = roles.server("run/server.yaml", "--resume", "--set", "method.beta=0.5")
    assert "changed settings: method.beta." in refused.wait(2)
