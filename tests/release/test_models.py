"""A release's models predict what they predicted."""

import numpy as np
import pytest
import torch

from release import stored
from release.alike import assert_same_predictions, near, read_columns
from release.stored import SITES


@pytest.mark.parametrize("name", stored.FINISHED)
def test_a_site_and_a_newcomer_predict_the_same(root, command, tmp_path, name):
    for who, folder in (("site", f"finished/{name}/sites/{SITES[0]}"), ("newcomer", f"newcomer/{name}")):
        command("predict", folder, "new.csv", "--out", tmp_path / f"{who}.csv")
        assert_same_predictions(tmp_path / f"{who}.csv", root / f"predictions/{name}-{who}.csv")


@pytest.mark.parametrize("name", stored.FINISHED)
def test_a_finished_run_is_personalized_the_same(root, command, tmp_path, name):
    command("personalize", f"finished/{name}", "new.csv", "--out", tmp_path / "new", *stored.backbone_flag(name))
    command("predict", tmp_path / "new", "new.csv", "--out", tmp_path / "new.csv")
    assert_same_predictions(tmp_path / "new.csv", root / f"predictions/{name}-newcomer.csv")


@pytest.mark.parametrize(("name", "outputs"), [("marina", ["prediction"]), ("plugin", ["score_ill", "score_well"])])
def test_an_exported_model_predicts_the_same(root, command, tmp_path, name, outputs):
    command("export", f"finished/{name}/sites/{SITES[0]}", "--out", tmp_path / "model.pt2")
    rows, expected = read_columns(root / "new.csv"), read_columns(root / f"predictions/{name}-site.csv")
    raw = np.c_[
        rows["age"], [np.nan if dose == "" else dose for dose in rows["dose"]], list(map("abc".index, rows["ward"]))
    ]
    found = torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(raw, dtype=torch.float32))
    assert found.reshape(len(raw), -1).T.tolist() == near([expected[key] for key in outputs])
