"""Each release's code, from git, side by side with today's. On one machine their weights agree bit for bit."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import steadfed
from release import stored
from release.alike import near, read_columns, read_lines
from release.launcher import CHECKOUT, Launcher, unpack
from release.stored import IN_PROCESS, SITES

TODAY = Path(steadfed.__file__)


@pytest.fixture(scope="module", params=stored.RELEASES)
def release(request):
    ask = ["git", "cat-file", "-e", f"{request.param}^{{commit}}"]
    if not shutil.which("git") or subprocess.run(ask, cwd=CHECKOUT, capture_output=True).returncode:
        pytest.skip(f"needs git, and a checkout with the commit {request.param}")
    return request.param


@pytest.fixture(scope="module")
def code(tmp_path_factory, release):
    return tmp_path_factory.mktemp(f"code-{release}")


@pytest.fixture(scope="module")
def launchers(release, code):
    with Launcher(unpack(release, code)) as old, Launcher() as new:
        yield {"old": old, "new": new}


@pytest.fixture(scope="module")
def root(release, tmp_path_factory):
    return stored.extract(release, tmp_path_factory.mktemp(release))


@pytest.fixture
def check_version(code):
    """An editable install leaves today's packages on every path, where a released process might find them."""

    def check(version, modules):
        assert {file.is_relative_to(code) for file in modules} == {version == "old"}
        assert (TODAY in modules) == (version == "new")

    return check


def outcome(run):
    summary, rounds = json.loads((run / "summary.json").read_text()), read_lines(run / "rounds.jsonl")
    assert not any(each["missing"] or each["rejected"] for each in rounds)
    return [summary["weights_sha256"], summary["metric"]["per_client"], summary["train_loss"]]


@pytest.mark.parametrize("start", ["first round", "halfway"])
@pytest.mark.parametrize("name", stored.APART)
def test_either_versions_workers_train_with_the_others_coordinator(root, launchers, check_version, name, start):
    found = []
    for coordinator, sites in (("old", "old"), ("new", "old"), ("old", "new")):
        folder = stored.copy(root / "apart" / name / "half", f"{start}-{coordinator}-{sites}")
        if start == "first round":  # only the secrets stay, so that all three draw the same cohorts and rows
            for path in [*folder.rglob("checkpoint-*"), *folder.rglob("*.jsonl")]:
                path.unlink()
        of_coordinator, of_sites = stored.finish_apart(root, folder, launchers[coordinator], launchers[sites])
        check_version(coordinator, of_coordinator)
        check_version(sites, of_sites)
        found.append(outcome(folder / "run"))
    assert found[1:] == near([found[0]] * 2)


@pytest.mark.parametrize("name", stored.HALVED)
def test_both_versions_resume_a_run_to_the_same_weights_and_predictions(root, launchers, check_version, name):
    found = []
    for version, launcher in launchers.items():
        folder = stored.copy(root / "half" / name, version)
        check_version(version, launcher.run(root, "run", "--resume", "--out", folder, *IN_PROCESS))
        launcher.run(root, "predict", folder / "sites" / SITES[0], "new.csv", "--out", folder / "new.csv")
        found.append((outcome(folder), read_columns(folder / "new.csv")))
    (old, old_columns), (new, new_columns) = found
    assert new == near(old)
    assert old_columns.items() <= new_columns.items()


def test_a_stress_test_of_tables_reuses_the_releases_cells(root, launchers):
    """Their keys hold the tables' path, so the release has to make them here."""
    stress = ["stress", "marina.yaml", "--attacks", "ipm", "--shares", "0.2", "--jobs", "1", "--out", "stress/tables"]
    launchers["old"].run(root, *stress)
    old = read_columns(root / "stress/tables/results.csv")
    launchers["new"].run(root, *stress, "--resume")
    assert len(list(root.glob("stress/tables/cells/*"))) == len(old["seconds"]) == 2
    assert old.items() <= read_columns(root / "stress/tables/results.csv").items()
