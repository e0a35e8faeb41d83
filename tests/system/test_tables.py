"""What is trained on tables, as other programs and real data see it."""

import html
import json
import sys

import numpy as np
from sklearn.linear_model import LogisticRegression

import steadfed
from steadfed._experiment.draft import draft
from steadfed._run import load_setup
from support.browser import rendered
from support.commands import command
from support.experiments import read_csv
from support.hospitals import SCRIPT, train


def test_the_export_needs_only_torch_and_the_report_keeps_names_as_text_in_a_browser(tmp_path, processes):
    train(tmp_path)
    command(tmp_path, "predict", "run/sites/a", "new.csv", "--out", "p.csv")
    predictions = read_csv(tmp_path / "p.csv")
    command(tmp_path, "export", "run/sites/a", "--out", "m.pt2")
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
    page = rendered((tmp_path / "run/report.html").as_uri(), tmp_path)
    assert html.escape(SCRIPT) in page
    assert "<img" not in page
    assert page.count("<polyline") == 3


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
