"""`predict` for many sites at once gives what one call for each site gives."""

import shutil

import numpy as np
import pytest

import steadfed
from support.commands import command
from support.experiments import read_csv
from support.hospitals import write_csv

SLOPES = {"7": 1.0, "north": -2.0, "=south": 3.0}


def train(folder, name, head, path, partition):
    experiment = {
        "rounds": 3,
        "data": {"kind": "table", "path": folder / path, "task": "regression", "target": "y", "partition": partition},
        "model": {"backbone": {"kind": "linear", "width": 2}, "head": head},
        "method": {"kind": "momentum", "lr": 0.1},
    }
    steadfed.run(experiment, out=folder / name, transport="inprocess", device="cpu")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    (folder / "train").mkdir()
    rows = {site: [[x, slope * x] for x in rng.normal(size=30)] for site, slope in SLOPES.items()}
    for site, own in rows.items():
        write_csv(folder / "train" / f"{site}.csv", [["x", "y"], *own])
    write_csv(folder / "all.csv", [["who", "x", "y"], *([site, *row] for site, own in rows.items() for row in own)])
    train(folder, "private", "ridge", "train", "file")
    train(folder, "common", "shrink", "all.csv", {"kind": "column", "column": "who"})
    return folder


@pytest.fixture
def new(tmp_path):
    (tmp_path / "new").mkdir()
    for name in ("7.csv", "North.tsv", "=south.csv"):
        write_csv(tmp_path / "new" / name, [["x"], [1], [-1]])
    return tmp_path


def alone(folder, model):
    """The predictions for x = 1 and x = -1."""
    command(folder, "predict", model, "new/7.csv", "--out", "alone.csv")
    return [pytest.approx(float(row["prediction"]), abs=1e-5) for row in read_csv(folder / "alone.csv")]


def lines(path):
    return [(*list(row.values())[:-1], float(row["prediction"])) for row in read_csv(path)]


def test_each_file_is_scored_by_its_own_site(trained, new):
    said = command(new, "predict", trained / "private", "new", "--out", "p.csv")
    assert "6 predictions for 3 sites" in said
    assert list(read_csv(new / "p.csv")[0]) == ["site", "row", "prediction"]
    expected = {"7": "7", "'=south": "%3Dsouth", "north": "north"}
    assert lines(new / "p.csv") == [
        (site, row, value)
        for site, home in expected.items()
        for row, value in zip("12", alone(new, trained / "private/sites" / home), strict=True)
    ]
    assert [line[-1] for line in lines(new / "p.csv")[::2]] == pytest.approx([1, 3, -2], abs=0.5)


def test_a_folder_as_out_gets_a_file_for_each_site_but_never_replaces_an_input(trained, new):
    command(new, "predict", trained / "private", "new", "--out", "out/")
    command(new, "predict", trained / "private", "new", "--out", "out")
    assert sorted(path.name for path in (new / "out").iterdir()) == ["%3Dsouth.csv", "7.csv", "north.csv"]
    assert lines(new / "out/north.csv") == list(zip("12", alone(new, trained / "private/sites/north"), strict=True))
    for out in ("new", "new/7.csv"):
        assert "inputs" in command(new, "predict", trained / "private", "new", "--out", out, status=2)
    assert read_csv(new / "new/7.csv") == [{"x": "1"}, {"x": "-1"}]


def test_a_file_of_no_site_takes_the_common_head_or_is_refused(trained, new):
    shutil.copy(new / "new/7.csv", new / "new/west.csv")
    assert "no model for west" in command(new, "predict", trained / "private", "new", "--out", "p.csv", status=2)
    assert not (new / "p.csv").exists()
    assert "no model for west, so the common" in command(new, "predict", trained / "common", "new", "--out", "p.csv")
    assert [line[-1] for line in lines(new / "p.csv") if line[0] == "west"] == alone(new, trained / "common")


def test_one_sites_model_scores_every_file_and_files_of_one_name_stay_apart(trained, new):
    shutil.copy(new / "new/7.csv", new / "new/7.txt")
    command(new, "predict", model := trained / "private/sites/north", "new", "--out", "p.csv")
    assert [line[-1] for line in lines(new / "p.csv")] == alone(new, model) * 4
    assert [line[:3] for line in lines(new / "p.csv")[1:3]] == [("7", "7.csv", "2"), ("7", "7.txt", "1")]


def test_a_client_column_picks_each_rows_model_and_rows_stay_in_order(trained, new):
    write_csv(new / "t.csv", [["x", "Who"], [1, "NORTH"], [1, "7.0"], [-1, "west"], [-1, "north"], [1, ""]])
    said = command(new, "predict", run := trained / "common", "t.csv", "--client-column", "who", "--out", "p.csv")
    assert "no model for west, (no site)" in said
    north, seven, common = (alone(new, model) for model in (run / "sites/north", run / "sites/7", run))
    assert lines(new / "p.csv") == [
        ("north", "1", north[0]),
        ("7", "2", seven[0]),
        ("west", "3", common[1]),
        ("north", "4", north[1]),
        ("", "5", common[0]),
    ]


def test_what_cannot_be_meant_is_refused(trained, new):
    def refusal(*arguments):
        return command(new, "predict", *arguments, "--out", "p.csv", status=2)

    (new / "empty").mkdir()
    assert "holds no table" in refusal(trained / "common", "empty")
    assert "has no column who" in refusal(trained / "common", "new", "--client-column", "who")
    assert "is not one" in refusal(trained / "common/sites/7", trained / "all.csv", "--client-column", "who")
