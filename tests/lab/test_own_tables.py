"""From a folder of tables to predictions, by the command line alone."""

import csv
import html
import json
import sys

import numpy as np
import pytest
import yaml
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression

import steadfed
from steadfed._experiment.draft import draft
from steadfed._report import write_report
from steadfed._run import load_setup
from support.browser import rendered
from support.experiments import run_small, summary
from support.processes import Processes

SCRIPT = "<img src=x onerror=alert(1)>"


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def hospital(rng, count, shift=0.0):
    age, ward = rng.normal(60, 10, count).round(1), rng.choice(["north", "south", "a: b"], count)
    risk = (age - 60) / 5 + 2 * (ward == "south") - 0.7 + shift + 0.3 * rng.normal(size=count)
    outcome = np.where(risk > 0, "=ill", "well")
    numbers = rng.choice(10**6, count, replace=False)
    return [["Patient ID", "age", "ward", "note", "outcome"]] + [
        [n, a, w, f"seen {n}", o] for n, a, w, o in zip(numbers, age, ward, outcome, strict=True)
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("hospitals"), np.random.default_rng(0)
    (folder / "tables").mkdir()
    for name, count in (("a", 200), ("b", 150), (SCRIPT, 100), ("tiny", 5)):
        write_csv(folder / "tables" / f"{name}.csv", [*hospital(rng, count), [1, 50, "north", "", ""]])
    write_csv(folder / "new.csv", [row[3::-1] for row in hospital(np.random.default_rng(1), 200)])
    processes = Processes(folder)
    notes = processes.start(
        "init", "tables", "--target", "outcome", "--out", "e.yaml", "--coordinator", "s.yaml"
    ).wait()
    processes.start("run", "e.yaml", "--out", "run", "--set", "controls=true", "--set", "rounds=100").wait()
    yield processes, notes
    processes.close()


def test_init_declares_the_schema_and_says_what_it_left_out(trained):
    processes, notes = trained
    data = yaml.safe_load((processes.folder / "e.yaml").read_text())["data"]
    assert data["columns"] == {"age": "number", "ward": ["a: b", "north", "south"]}
    assert (data["task"], data["classes"]) == ("classification", ["=ill", "well"])
    for note in ("column Patient ID", "column note", "1 rows with no outcome"):
        assert note in notes
    assert "never overwritten" in processes.start("init", "tables", "--target", "outcome", "--out", "e.yaml").wait(2)
    assert "--client-column" in processes.start("init", "new.csv", "--target", "age", "--out", "f.yaml").wait(2)


def test_predict_and_export_agree_and_the_export_needs_only_torch(trained):
    processes, _ = trained
    processes.start("predict", "run/sites/a", "new.csv", "--out", "p.csv").wait()
    predictions = read_csv(processes.folder / "p.csv")
    truth = [row[-1].replace("=", "'=") for row in hospital(np.random.default_rng(1), 200)[1:]]
    assert np.mean([row["prediction"] == label for row, label in zip(predictions, truth, strict=True)]) > 0.9
    assert "one of the inputs" in processes.start("predict", "run/sites/a", "new.csv", "--out", "new.csv").wait(2)
    processes.start("export", "run/sites/a", "--out", "m.pt2").wait()
    script = """
import csv, json, sys, torch
sys.modules.update(dict.fromkeys(["steadfed", "steadfed_core", "steadfed_worker"]))
extra = {"steadfed.json": ""}
model = torch.export.load("m.pt2", extra_files=extra).module()
columns = json.loads(extra["steadfed.json"])["columns"]
rows = [[float(row[name]) if kind == "number" else kind.index(row[name]) for name, kind in columns.items()]
        for row in csv.DictReader(open("new.csv"))]
print(json.dumps(model(torch.tensor(rows))[:, 1].tolist()[:-1] + [model(torch.tensor(rows[-1:]))[0, 1].item()]))
"""
    scores = json.loads(processes.start("-c", script, program=[sys.executable]).wait().splitlines()[-1])
    np.testing.assert_allclose(scores, [float(row["score_well"]) for row in predictions], atol=1e-5)


def test_a_site_that_never_took_part_personalizes(trained):
    processes, _ = trained
    write_csv(processes.folder / "few.csv", hospital(np.random.default_rng(2), 30, shift=2.5))
    write_csv(processes.folder / "many.csv", many := hospital(np.random.default_rng(3), 300, shift=2.5))
    processes.start("personalize", "run", "few.csv", "--out", "late").wait()

    def accuracy(folder):
        processes.start("predict", folder, "many.csv", "--out", "q.csv").wait()
        found = [row["prediction"].lstrip("'") for row in read_csv(processes.folder / "q.csv")]
        return np.mean([label == row[-1] for label, row in zip(found, many[1:], strict=True)])

    assert accuracy("late") > accuracy("run") + 0.1


def test_each_worker_sees_only_its_own_file(trained):
    processes, _ = trained
    server = processes.start("server", "s.yaml", "--listen", "127.0.0.1:0", "--out", "apart", "--log", "json")
    workers = [
        processes.start("worker", "--server", server.address, "--data", path, "--state", f"state-{index}")
        for index, path in enumerate((processes.folder / "tables").iterdir())
    ]
    for role in (server, *workers):
        role.wait()
    assert summary(processes.folder / "apart")["metric"]["median"] > 0.85
    processes.start("predict", "state-0", "new.csv", "--out", "r.csv").wait()
    assert len(read_csv(processes.folder / "r.csv")) == 200


def test_the_report_shows_controls_and_keeps_names_as_text(trained, tmp_path):
    folder = trained[0].folder / "run"
    controls = summary(folder)["controls"]
    assert set(controls) == {"local_only", "common_model", "frozen_backbone"}
    assert all(control["per_client"]["a"] > 0.8 for control in controls.values())
    page = rendered((folder / "report.html").as_uri(), tmp_path)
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
    write_report([attacked.folder, calm.folder], tmp_path / "both.html")
    page = " ".join((tmp_path / "both.html").read_text().split())
    assert page.count("<polyline") == 6
    assert "unfinished" in page
    assert "</thead> <tr> <td><bdi>client-05</bdi><td>6<td>0 <td>0 <td>0<td>6" in page


def test_regression_predictions_are_in_the_targets_units(tmp_path, processes):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    write_csv(tmp_path / "t.csv", [["site", *"abcdefghij", "y"], *([i % 4, *x[i], y[i]] for i in range(len(y)))])
    processes.start("init", "t.csv", "--target", "y", "--client-column", "site", "--out", "e.yaml").wait()
    processes.start("run", "e.yaml", "--out", "run", "--transport", "inprocess", "--set", "rounds=60").wait()
    processes.start("predict", "run/sites/0", "t.csv", "--out", "p.csv").wait()
    predicted = np.array([float(row["prediction"]) for row in read_csv(tmp_path / "p.csv")])
    assert ((predicted - y) ** 2).mean() < 0.55 * y.var()


def test_heart_is_within_a_point_of_logistic_regression_at_each_site(tmp_path, shared):
    file, ours, theirs = tmp_path / "e.yaml", [], []
    file.write_text(draft(shared / "data/heart", "num", None, None, {"well": [0], "ill": [1, 2, 3, 4]}, file))
    for seed in range(3):
        result = steadfed.run(file, transport="inprocess", out=tmp_path / str(seed), overrides={"seed": seed})
        ours.append(result.summary["metric"]["mean"])
        for rows in load_setup(file, {"seed": seed}).rows.values():
            train = np.ma.masked_invalid(rows.x[rows.is_train])
            z = np.nan_to_num((rows.x - train.mean(0).filled(0)) / np.maximum(train.std(0).filled(1), 0.1))
            model = LogisticRegression().fit(z[rows.is_train], rows.y[rows.is_train])
            theirs.append(model.score(z[~rows.is_train], rows.y[~rows.is_train]))
    assert np.mean(ours) >= np.mean(theirs) - 0.01
