"""Every result stands beside the constant answer, and the report says what was learnt."""

import html
import json
import logging
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import steadfed
from steadfed._cli.display import console, print_summary
from steadfed._report import write_report
from steadfed._report.runs import Run
from steadfed._stress.findings import Finding, Score, beside_constant
from steadfed._trials import Outcome
from steadfed_core.metrics import metric_of
from steadfed_worker.report import plots
from support.hospitals import SCRIPT, write_csv

COLUMNS = {"noise": "number", SCRIPT: "number", "ward": ["a", "b", "c"]}


def train(folder, outcome, task="classification", rows=100, **settings):
    """Three sites, whose test rows are the same as their training rows. Returns the result and every target."""
    rng, targets = np.random.default_rng(0), []
    (folder / "data").mkdir()
    for site in range(3):
        noise, signal, ward = *rng.normal(size=(2, rows)), rng.choice(COLUMNS["ward"], rows)
        targets += (y := outcome(site, signal, ward)).tolist()
        write_csv(folder / "data" / f"s{site}.csv", [[*COLUMNS, "y"], *zip(noise, signal, ward, y, strict=True)])
    data = {"kind": "table", "task": task, "target": "y", "partition": "file", "columns": COLUMNS}
    experiment = {
        "rounds": 2,
        "data": data | {"path": folder / "data", "test_path": folder / "data", "left_out": {"<b>id": "<i>why"}},
        "model": {"backbone": {"kind": "linear", "width": 8}, "head": {"kind": "ridge", "penalty": 1e-4}},
        "method": {"kind": "momentum", "lr": 0.01},
    }
    return steadfed.run(experiment | settings, out=folder / "run", transport="inprocess", device="cpu"), targets


def printed(result):
    with console.capture() as output:
        print_summary(result.summary, result.folder)
    return " ".join(output.get().split())


def page_of(result):
    return " ".join((result.folder / "report.html").read_text().split())


def reasons(caplog):
    return [record.fields["reason"] for record in caplog.records if record.fields["event"] == "caution"]


def test_a_model_that_only_equals_the_majority_share_is_called_out(tmp_path, caplog):
    result, _ = train(tmp_path, lambda _site, signal, _ward: np.where(np.arange(len(signal)) < 4, "yes", "no"))
    assert result.summary["metric"]["mean"] == pytest.approx(0.96)
    assert result.summary["beats_constant"] is False
    assert reasons(caplog) == ["no_better_than_constant"]
    assert caplog.records[-1].levelno == logging.WARNING
    for text in (printed(result), page_of(result)):
        assert "does not beat the constant answer: its accuracy is 96.0%, and always" in text


@pytest.mark.parametrize(
    ("varied", "reason", "words"), [(2, "partly_defined", "Only 2 of 3 sites"), (0, "undefined", "No site measured")]
)
def test_sites_with_one_class_are_left_out_of_the_mean_and_that_is_said(tmp_path, caplog, varied, reason, words):
    def outcome(site, signal, _ward):
        return np.where(signal > 0 if site < varied else np.full(len(signal), site == 1), "yes", "no")

    result, _ = train(tmp_path, outcome, metrics=["auroc", "recall", "brier"])
    assert len(result.summary["metric"]["per_client"]) == varied
    assert len(result.summary["metrics"]["brier"]["per_client"]) == 3
    assert reasons(caplog) == [reason]
    assert words in printed(result)
    assert words in page_of(result)


def test_a_regression_shows_what_matters_beside_the_constant_answer(tmp_path, caplog):
    def outcome(_site, signal, ward):
        return 50 + 3 * signal + 2 * (ward == "a") + np.resize([1, -1], len(signal))

    result, targets = train(tmp_path, outcome, "regression", rows=400, metrics=["rmse", "r2"])
    constant = np.reshape(targets, (3, -1)).std(axis=1).mean()
    assert result.summary["beats_constant"] is True
    assert not reasons(caplog)
    assert f"(constant answer: {constant:.5g})" in printed(result)
    assert re.search(r"r2 0\.9\d\d -?0\.000 0\.\d+ 3 of 3", printed(result))
    # Shuffling a term of a linear model adds twice its variance to the squared error, which is 1 here.
    rises = {column.name: column.rise for column in Run.read(result.folder, "").learnt.columns}
    assert list(rises) == [SCRIPT, "ward", "noise"]
    assert rises == pytest.approx({SCRIPT: 2 * 9, "ward": 2 * 4 * 2 / 9, "noise": 0}, rel=0.15, abs=0.02)
    page = page_of(result)
    assert all(text in page for text in (f"{constant:.5g}", "Residuals", "1,200 rows", html.escape(SCRIPT)))
    assert '&lt;b&gt;id</bdi><td class="words"><bdi>&lt;i&gt;why' in page
    assert "<img" not in page


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    def outcome(_site, signal, _ward):
        return np.array(["low", SCRIPT, "high"])[np.digitize(signal, [-0.5, 0.5])]

    return train(tmp_path_factory.mktemp("attacked"), outcome, byzantine=[{"clients": 1, "attack": "label_flip"}])


def test_the_confusion_matrix_adds_up_the_honest_sites_alone(attacked):
    result, targets = attacked
    classes = Run.read(result.folder, "").learnt.confusion.classes
    assert {each.name: each.rows for each in classes} == Counter(targets)
    right = sum(each.answers[each.index] for each in classes)
    assert right / len(targets) == pytest.approx(result.summary["metric"]["mean"])
    assert "Confusion matrix" in page_of(result)
    assert "<img" not in page_of(result)


def test_under_a_final_fit_the_report_describes_the_rows_that_were_still_held_out(tmp_path):
    def outcome(_site, signal, _ward):
        return np.where(signal > 1, "yes", "no")

    result, _ = train(tmp_path, outcome, final_fit=True, rounds=10, metrics=["precision"])
    learnt = Run.read(result.folder, "").learnt
    for name, site in learnt.sites.items():
        said_yes = {truth: rows for truth, answer, rows in site.confusion if answer == 1}
        assert said_yes[1] / sum(said_yes.values()) == pytest.approx(result.summary["metric"]["per_client"][name])
    assert "3 sites trained on 300 rows, and tested on 300 others" in page_of(result)
    assert "round 7" in page_of(result)
    assert "round 7" in printed(result)


def test_a_report_needs_no_torch(attacked, tmp_path):
    script = "import sys, pathlib; sys.modules['torch'] = None; from steadfed._report import write_report as write;"
    script += "run, out = map(pathlib.Path, sys.argv[1:]); write([run], out)"
    subprocess.run([sys.executable, "-c", script, attacked[0].folder, tmp_path / "r.html"], check=True)
    assert "Confusion matrix" in (tmp_path / "r.html").read_text()


def test_a_report_says_what_it_could_not_read(tmp_path):
    result, _ = train(tmp_path, lambda _site, signal, _ward: np.where(signal > 0, "yes", "no"))
    (result.folder / "sites/s0/diagnostics.json").write_text('{"format": 1, "train_rows": "many"}')
    (result.folder / "sites/s1/diagnostics.json").unlink()
    write_report([result.folder], result.folder / "report.html")
    assert "for <bdi>s0, s1</bdi>" in page_of(result)
    assert "1 site trained on 100 rows" in page_of(result)

    del result.summary["byzantine"]  # as a coordinator alone writes it
    (result.folder / "summary.json").write_text(json.dumps(result.summary))
    write_report([result.folder], result.folder / "report.html")
    assert "stay with each site" in page_of(result)
    assert "Confusion" not in page_of(result)


def test_too_many_classes_for_a_matrix_are_listed(tmp_path):
    def outcome(_site, signal, _ward):
        return np.array([f"<{number}>" for number in range(20)])[np.argsort(np.argsort(signal)) // 5]

    page = page_of(train(tmp_path, outcome)[0])
    assert "Most often taken for" in page
    assert all(f"<bdi>&lt;{number}&gt;</bdi><td>15<td>" in page for number in range(20))


def test_equal_predictions_are_not_grouped_by_their_targets():
    plot = plots.against_prediction([(5, target, 1) for target in [0, 10] * 40])
    assert {dot.title for dot in plot.dots} == {"5 predicted, 5 found"}


def test_thin_bands_of_probability_are_joined():
    plot = plots.calibration([[(5, 0.5, 0), (0, 0, 0), (30, 15, 12), (2, 2, 2)], [(20, 2, 5), (0, 0, 0)] * 2])
    titles = ["25 rows: 10% predicted, 20% found", "52 rows: 36.5% predicted, 36.5% found"]
    assert [dot.title for dot in plot.dots] == titles


def test_a_stress_test_names_the_defence_that_falls_to_the_constant_answer():
    def finding(name, attacked, constant=0.9):
        calm, worst = ([Outcome(mean=mean, constant=constant)] for mean in (0.95, attacked))
        metric = metric_of("accuracy")
        return Finding(name, Score(metric, "none", 0, calm), [Score(metric, "ipm", 0.2, worst)], 0.05)

    assert beside_constant([finding("median", 0.93), finding("mean", 0.9)]) == [
        "The constant answer scores 90.0%.",
        "With mean, the model does not beat it under ipm at 20%.",
    ]
    assert beside_constant([finding("mean", 0.9, None)]) == []
