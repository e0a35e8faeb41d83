"""Under privacy, a row neither stops its site nor changes how another row is read."""

import numpy as np
import pytest
from PIL import Image

from steadfed_core.errors import InputError
from steadfed_core.settings.model import Model
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema
from steadfed_worker.data.loading import read_site
from steadfed_worker.privacy.reading import read_what_fits
from support.tables import write


def schema(**notation):
    columns = {"dose": "number", "ward": ["1.5", "b"]}
    return Schema(task="classification", classes=["0", "1"], target="y", columns=columns, notation=notation)


def table(folder, doses, *more):
    return write(folder / "rows.csv", "dose;ward;y", *(f"{dose};1,5;1" for dose in doses), *more)


@pytest.mark.parametrize(
    ("doses", "extra", "notation"),
    [
        (["1.250", "2.500"], "3,5;b;0", {}),
        (["1,250", "2,500"], "3.5;b;0", {}),
        (["$1", "$2"], "€3;b;0", {}),
        (["0.5", "20"], "0.25;b;0", {"units": {"dose": "%"}}),
        (["1", "2"], "many;b;0", {}),
        (["1", "2"], "3;b;neither", {}),
    ],
    ids=str,
)
def test_one_more_row_changes_no_other(tmp_path, doses, extra, notation):
    before = read_what_fits(table(tmp_path, doses), schema(**notation), None)
    after = read_what_fits(table(tmp_path, doses, extra), schema(**notation), None)
    assert 0 < len(before) <= len(after) <= len(before) + 1
    np.testing.assert_array_equal(after.x[: len(before)], before.x)


@pytest.mark.parametrize("doses", [["1.5", "2.125", "", "-3e2"], ["1,5", "2,125", "1.000,5"], ["$1.50", "$2"]], ids=str)
def test_a_tidy_table_reads_as_it_does_without_privacy(tmp_path, doses):
    path = table(tmp_path, doses)
    np.testing.assert_array_equal(read_what_fits(path, schema(), None).x, read_site(path, schema()).x)


def test_a_table_with_no_labels_is_a_site_with_no_rows(tmp_path):
    assert len(read_what_fits(table(tmp_path, [], "1;b;"), schema(), None)) == 0


def images(**layout):
    return Schema(task="classification", classes=["0", "1"], shape=[1, 4, 4], **layout)


def pretrained(kind="timm"):
    return Model(backbone={"kind": kind, "name": "lab/model"})


def grey(top):
    return np.linspace(0, top, 16, dtype=np.float32).reshape(4, 4)


@pytest.mark.parametrize(
    ("tops", "kept"),
    [([255, 600, 200], [255, 200]), ([255, -100], [255]), ([1, 1, 255], [1, 1, 255]), ([1, 1, 600], [1, 1])],
    ids=str,
)
def test_pixels_on_another_scale_stop_no_site(tmp_path, tops, kept):
    np.savez(tmp_path / "rows.npz", x=[grey(top) for top in tops], y=[0] * len(tops))
    rows = read_what_fits(tmp_path / "rows.npz", images(), None, pretrained())
    assert rows.x.max(axis=(1, 2, 3)).tolist() == kept


def test_pixels_that_are_all_dark_are_noted(tmp_path, caplog):
    np.savez(tmp_path / "rows.npz", x=[grey(1)] * 2, y=[0, 1])
    assert len(read_what_fits(tmp_path / "rows.npz", images(), None, pretrained())) == 2
    assert "pixels from 0 to 1," in caplog.text


def pictures(path):
    return [(Image.open(file), 0) for file in sorted(path.glob("0/*.tif"))]


@pytest.mark.parametrize("loader", [None, Plugin(name=f"{__name__}:pictures")], ids=["folder", "loader"])
def test_an_image_that_cannot_be_read_is_left_out(tmp_path, loader):
    write(tmp_path / "0/broken.png", "no image")
    for name, top in zip("abc", (100, 201, 50), strict=True):
        Image.fromarray(grey(top)).save(tmp_path / f"0/{name}.tif")
    rows = read_what_fits(tmp_path, images(white={"float": 100}), loader, pretrained())
    np.testing.assert_allclose(rows.x.max(axis=(1, 2, 3)), [255, 127.5], rtol=1e-5)


def test_a_text_that_the_tokeniser_fails_on_is_left_out(tmp_path, monkeypatch):
    def tokenise(settings, texts, count):
        if "rare" in texts:
            raise InputError("no such token")
        return np.ones((len(texts), count))

    monkeypatch.setattr("steadfed_worker.data.rows.tokenise", tokenise)
    texts = Schema(task="regression", target="y", columns={"note": "text"})
    path = write(tmp_path / "rows.csv", "note,y", "plain,1", "rare,2", "usual,3")
    assert read_what_fits(path, texts, None, pretrained("transformer")).y.tolist() == [1, 3]
