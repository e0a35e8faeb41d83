"""From a folder of tables to predictions, by the command line alone."""

import html

import numpy as np
import pytest
import yaml
from sklearn.datasets import load_diabetes

from support.commands import command
from support.experiments import read_csv, run_small, summary
from support.hospitals import SCRIPT, hospital, train, write_csv


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    return folder, train(folder)


def test_init_declares_the_schema_and_says_what_it_left_out(trained):
    folder, notes = trained
    data = yaml.safe_load((folder / "e.yaml").read_text())["data"]
    assert data["columns"] == {"age": "number", "ward": ["a: b", "north", "south"]}
    assert (data["task"], data["classes"]) == ("classification", ["=ill", "well"])
    for note in ("column Patient ID", "column note", "1 rows with no outcome"):
        assert note in notes
    assert "never overwritten" in command(folder, "init", "tables", "--target", "outcome", "--out", "e.yaml", status=2)
    assert "--client-column" in command(folder, "init", "new.csv", "--target", "age", "--out", "f.yaml", status=2)


def test_predictions_are_right_and_never_overwrite_an_input(trained):
    folder, _ = trained
    command(folder, "predict", "run/sites/a", "new.csv", "--out", "p.csv")
    predictions = read_csv(folder / "p.csv")
    truth = [row[-1].replace("=", "'=") for row in hospital(np.random.default_rng(1), 200)[1:]]
    assert np.mean([row["prediction"] == label for row, label in zip(predictions, truth, strict=True)]) > 0.9
    assert "one of the inputs" in command(folder, "predict", "run/sites/a", "new.csv", "--out", "new.csv", status=2)


def test_a_site_that_never_took_part_personalizes(trained):
    folder, _ = trained
    write_csv(folder / "few.csv", hospital(np.random.default_rng(2), 30, shift=2.5))
    write_csv(folder / "many.csv", many := hospital(np.random.default_rng(3), 300, shift=2.5))
    command(folder, "personalize", "run", "few.csv", "--out", "late")

    def accuracy(site):
        command(folder, "predict", site, "many.csv", "--out", "q.csv")
        found = [row["prediction"].lstrip("'") for row in read_csv(folder / "q.csv")]
        return np.mean([label == row[-1] for label, row in zip(found, many[1:], strict=True)])

    assert accuracy("late") > accuracy("run") + 0.1


def test_each_worker_sees_only_its_own_file(trained, roles, tmp_path):
    folder, _ = trained
    server = roles.server(folder / "s.yaml", "--set", "rounds=100")
    workers = [
        roles.start("worker", "--server", server.address, "--data", path, "--state", f"state-{index}")
        for index, path in enumerate((folder / "tables").iterdir())
    ]
    for role in (server, *workers):
        role.wait()
    assert summary(tmp_path / "run")["metric"]["median"] > 0.85
    assert "stay with each site" in (tmp_path / "run/report.html").read_text()
    assert (tmp_path / "state-0/diagnostics.json").exists()
    command(tmp_path, "predict", "state-0", folder / "new.csv", "--out", "r.csv")
    assert len(read_csv(tmp_path / "r.csv")) == 200


def test_the_report_shows_controls_and_keeps_names_as_text(trained):
    folder = trained[0] / "run"
    controls = summary(folder)["controls"]
    assert set(controls) == {"local_only", "common_model", "frozen_backbone"}
    assert all(control["per_client"]["a"] > 0.8 for control in controls.values())
    page = (folder / "report.html").read_text()
    assert html.escape(SCRIPT) in page
    assert "<img" not in page
    assert f"{controls['local_only']['mean']:.1%}" in page
    assert page.count("<polyline") == 3


def test_a_comparison_lists_the_far_and_reads_an_unfinished_run(tmp_path):
    attacked = run_small(tmp_path / "attacked", {"byzantine": [{"clients": 1, "attack": {"kind": "ipm", "scale": 99}}]})
    calm = run_small(tmp_path / "calm")
    (calm.folder / "summary.json").unlink()
    with (calm.folder / "rounds.jsonl").open("a") as log:
        log.write('{"round": 7, "ki')
    command(tmp_path, "report", attacked.folder, calm.folder, "--out", "both.html")
    page = " ".join((tmp_path / "both.html").read_text().split())
    assert page.count("<polyline") == 6
    assert "unfinished" in page
    assert "</thead> <tr> <td><bdi>client-05</bdi><td>6<td>0 <td>0 <td>0<td>6" in page


def test_regression_predictions_are_in_the_targets_units(tmp_path):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    write_csv(tmp_path / "t.csv", [["site", *"abcdefghij", "y"], *([i % 4, *x[i], y[i]] for i in range(len(y)))])
    command(tmp_path, "init", "t.csv", "--target", "y", "--client-column", "site", "--out", "e.yaml")
    command(tmp_path, "run", "e.yaml", "--out", "run", "--transport", "inprocess", "--set", "rounds=60")
    command(tmp_path, "predict", "run/sites/0", "t.csv", "--out", "p.csv")
    predicted = np.array([float(row["prediction"]) for row in read_csv(tmp_path / "p.csv")])
    assert ((predicted - y) ** 2).mean() < 0.55 * y.var()
