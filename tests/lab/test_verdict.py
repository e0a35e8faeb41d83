import json

import numpy as np
import pytest

from steadfed_runtime.wire import federation_pb2 as pb
from support.commands import command
from support.sites import TRUE_MODEL, ask, join, rows, verdict, write_rows

ROWS, NEW = rows(300), rows(80, seed=1)


def finish(folder, x=TRUE_MODEL, overrides=None):
    """The site's client, after a final task."""
    write_rows(folder / "new.csv", NEW)
    ask(client := join(write_rows(folder / "clinic.csv", ROWS), folder / "state", overrides), pb.FINAL, x)
    return client


@pytest.mark.parametrize(
    ("x", "words"), [(TRUE_MODEL, "Too close to tell."), ([1, 0, 0], "No."), ([np.nan] * 3, "Unknown.")]
)
def test_a_site_keeps_its_own_verdict(tmp_path, x, words):
    objective = finish(tmp_path, x).objective
    inputs, y, found = objective.test.x.numpy(), objective.test.y.numpy(), verdict(tmp_path / "state")
    error = ((inputs @ x[:2] - y) ** 2).mean()
    assert found["metrics"] == pytest.approx({"mse": error} if np.isfinite(error) else {}, rel=1e-4)
    assert found["constant"]["mse"] == pytest.approx(((y - objective.train.y.numpy().mean()) ** 2).mean(), rel=1e-4)
    assert found["alone"]["mse"] < 0.4
    assert f"<b>{words}</b>" in (tmp_path / "state/report.html").read_text()
    assert (tmp_path / "state/summary.json").stat().st_mode & 0o077 == 0


def test_a_run_that_ends_before_the_test_rows_would_join_still_gives_a_verdict(tmp_path):
    finish(tmp_path, overrides={"final_fit": True, "rounds": 100})
    assert verdict(tmp_path / "state")["round"] == 5


def test_the_margin_is_about_two_standard_errors_of_the_paired_difference(tmp_path):
    test = finish(tmp_path, [0, 0, 0]).objective.test
    inputs, y = test.x.numpy(), test.y.numpy()
    differences = y**2 - (inputs @ TRUE_MODEL[:2] - y) ** 2
    assert verdict(tmp_path / "state")["margin"] == pytest.approx(2 * differences.std() / len(y) ** 0.5, rel=0.35)


def test_a_coordinators_words_stay_text_on_the_page(tmp_path):
    (data := tmp_path / "clinic.csv").write_text("<i>a,<b>y\n" + "".join(f"{a},{y}\n" for a, _, y in ROWS))
    schema = {"schema.columns": {"<i>a": "number"}, "schema.target": "<b>y"}
    ask(join(data, tmp_path / "state", schema), pb.FINAL, [2, 0], [[0, 0], [1, 1]])
    page = (tmp_path / "state/report.html").read_text()
    assert "&lt;i&gt;a" in page
    assert "&lt;b&gt;y" in page
    assert "<i>" not in page


def test_evaluate_scores_new_rows_and_changes_nothing(tmp_path):
    train = finish(tmp_path, [1, 0, 0]).objective.train
    before = {path: path.read_bytes() for path in (tmp_path / "state").iterdir()}
    output = command(tmp_path, "evaluate", "state", "new.csv", "--out", "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["metrics"]["mse"] == pytest.approx(((NEW[:, 0] - NEW[:, 2]) ** 2).mean(), rel=1e-4)
    assert found["constant"]["mse"] == pytest.approx(((train.y.numpy().mean() - NEW[:, 2]) ** 2).mean(), rel=1e-4)
    assert "this model does worse than training alone" in output
    assert "trained the model" not in output
    assert "240 of these 300 rows trained the model" in command(tmp_path, "evaluate", "state", "clinic.csv")
    assert "one of the inputs" in command(
        tmp_path, "evaluate", "state", "new.csv", "--out", "state/summary.json", status=2
    )
    assert before == {path: path.read_bytes() for path in (tmp_path / "state").iterdir()}


def test_evaluate_needs_the_target(tmp_path):
    finish(tmp_path)
    (tmp_path / "bare.csv").write_text("a,b\n1,2\n")
    assert "column y" in command(tmp_path, "evaluate", "state", "bare.csv", status=2)
