"""Rows that are kept on disk, since they are over the budget for memory."""

import shutil

import numpy as np
import pytest
from PIL import Image

from steadfed import InputError
from steadfed_core.settings.layout import Layout
from steadfed_worker.data import large
from steadfed_worker.data.images.folders import read_images
from steadfed_worker.data.npz import read_npz
from support.experiments import run_small


def spill(monkeypatch):
    for name, value in {"_BUDGET": 0, "_SMALL": 1, "_BLOCK": 1000}.items():
        monkeypatch.setattr(large, name, value)


def is_on_disk(x):
    return isinstance(x, np.memmap) or (x.base is not None and is_on_disk(x.base))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_an_npz_file_is_read_to_disk(tmp_path, monkeypatch, save, order):
    x = np.arange(50 * 3 * 8 * 9, dtype=">f4").reshape(50, 3, 8, 9).copy(order)
    save(tmp_path / "a.npz", x=x, y=np.array(["yes", "no"] * 25))
    spill(monkeypatch)
    (found,) = read_npz([tmp_path / "a.npz"], None, Layout())
    assert is_on_disk(found.x)
    np.testing.assert_array_equal(found.x, x)
    assert list(found.y[:2]) == ["yes", "no"]


def test_a_run_from_disk_has_the_same_weights_and_scores(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(60):
        (folder := tmp_path / "images" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    data = {"kind": "images", "path": str(tmp_path / "images"), "task": "classification"}
    settings = {"data": data | {"partition": {"kind": "iid", "clients": 3}}, "final_fit": True}
    settings |= {"model.safety_net": True, "method.batch_size": 4}
    first = run_small(tmp_path / "first", settings).summary
    spill(monkeypatch)
    assert is_on_disk(read_images([tmp_path / "images"], None, Layout())[0].x)
    second = run_small(tmp_path / "second", settings).summary
    assert (first["weights_sha256"], first["metric"]) == (second["weights_sha256"], second["metric"])


def test_rows_may_not_fill_the_disk(tmp_path):
    with pytest.raises(InputError, match="TMPDIR"):
        large.empty((shutil.disk_usage(tmp_path).total // 1000, 1000), np.uint8)
