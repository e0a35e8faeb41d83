"""ONNX files, run in onnxruntime beside the PyTorch file and `predict`."""

import json
import sys
import zlib

import numpy as np
import onnxruntime
import pytest
import torch
from torch.export.passes import move_to_device_pass

import steadfed
from support.commands import command
from support.experiments import read_csv, run_small
from support.hospitals import write_csv


def exported(folder, site):
    """The file as a function, and its facts."""
    command(folder, "export", site, "--out", "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    facts = json.loads(session.get_modelmeta().custom_metadata_map["steadfed.json"])
    return lambda raw: session.run(["scores"], {"inputs": np.asarray(raw, facts["dtype"])})[0], facts


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    """A blend, on every kind of column. Returns its folder, and new rows in their raw form."""
    folder, rng = tmp_path_factory.mktemp("sales"), np.random.default_rng(0)
    hours, shop, size = rng.integers(24 * 700, size=400), rng.integers(9, size=400), rng.normal(size=400) ** 3
    price = (5 + np.sin(hours / 24 * 2 * np.pi) + shop % 2 + np.tanh(size) + rng.random(400)) ** 2
    sold = np.datetime64("2020-01-01T00:00") + hours.astype("m8[h]")
    rows = [list(row) for row in zip(sold, [f"s{n}" for n in shop], size, shop % 3, price, strict=True)]
    rows[-1][:4], rows[-2][1] = [""] * 4, "new"
    write_csv(folder / "rows.csv", [["sold", "shop", "size", "floor", "price"], *rows])
    columns = {
        "sold": {"kind": "date", "hour": 2},
        "shop": {"kind": "category", "levels": ["s0"], "hashed": 8},
        "size": {"kind": "number", "log_above": 0.1, "missing": True},
        "floor": ["0", "1", "2"],
    }
    data = {"kind": "table", "path": folder / "rows.csv", "task": "regression", "target": "price", "columns": columns}
    data |= {"partition": {"kind": "iid", "clients": 3}, "target_power": 0.5, "target_min": 0}
    run_small(folder / "run", {"data": data, "model.safety_net": True, "model.backbone.skip": True})
    codes = [0 if row[1] == "s0" else 1 + zlib.crc32(row[1].encode()) % 2**23 for row in rows]
    raw = np.column_stack([sold.astype(int) / 1440, codes, size, shop % 3])
    raw[-1] = np.nan
    return folder, raw


def test_a_tables_preprocessing_and_safety_net_are_inside(sales):
    folder, raw = sales
    weights = {s: json.loads((s / "summary.json").read_text())["federated_weight"] for s in folder.glob("run/sites/*")}
    site = next(site for site in sorted(weights) if 0 < weights[site] < 1)
    model, facts = exported(folder, site)
    command(folder, "predict", site, "rows.csv", "--out", "out.csv")
    predicted = [float(line["prediction"]) for line in read_csv(folder / "out.csv")]
    assert facts["dtype"] == "float64"
    np.testing.assert_allclose(model(raw), predicted, rtol=1e-4)
    np.testing.assert_allclose(model(raw[:1]), predicted[:1], rtol=1e-4)
    assert steadfed.__path__[0].encode() not in (folder / "model.onnx").read_bytes()


def test_the_pytorch_file_moves_to_another_device_whole(sales):
    folder, raw = sales
    command(folder, "export", "run/sites/client-00", "--out", "model.pt2")
    moved = move_to_device_pass(torch.export.load(folder / "model.pt2"), "meta").module()
    assert moved(torch.tensor(raw, device="meta")).is_meta


@pytest.mark.parametrize(
    "changes",
    [
        {"model.backbone": {"kind": "cnn", "channels": [4, 4], "widths": [8]}, "model.safety_net": True},
        {"model.backbone": "support.my_models:Awkward"},
    ],
)
def test_images_get_the_scores_of_the_pytorch_file(tmp_path, changes):
    run_small(tmp_path / "run", changes | {"rounds": 2, "model.head": "shared", "model.loss": "cross_entropy"})
    model, facts = exported(tmp_path, "run/sites/client-00")
    command(tmp_path, "export", "run/sites/client-00", "--out", "model.pt2")
    x = np.random.default_rng(0).integers(17, size=(7, 1, 8, 8)).astype("float32")
    assert (facts["dtype"], facts["classes"]) == ("float32", list("0123456789"))
    np.testing.assert_allclose(model(x), torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(x)), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x if x.sum() > 0 else -x", "cannot be written as ONNX"),
        ("x + 9 * torch.compiler.is_compiling()", "other scores"),
    ],
)
def test_a_model_that_onnx_would_get_wrong_leaves_no_file(tmp_path, monkeypatch, body, words):
    monkeypatch.chdir(tmp_path)
    source = f"import torch\nclass Odd(torch.nn.Flatten):\n def forward(self, x): return ({body}).flatten(1)\n"
    (tmp_path / "odd.py").write_text(source + "def build(shape): return Odd()\n")
    run_small(tmp_path / "run", {"rounds": 1, "model.backbone": "odd:build", "model.head": "shared"})
    assert words in command(tmp_path, "export", "run/sites/client-00", "--out", "model.onnx", status=2)
    assert not (tmp_path / "model.onnx").exists()


def test_without_the_extra_it_says_what_to_install(sales, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    said = command(sales[0], "export", "run/sites/client-00", "--out", "other.ONNX", status=2)
    assert "needs onnxscript. Run: pip install 'steadfed[onnx]'" in said
