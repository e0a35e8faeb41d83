"""NPZ, LIBSVM and LEAF: shapes, what is settled once, and limits."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest

from steadfed import InputError
from steadfed_server.store.run_folder import RunFolder
from steadfed_worker.data import leaf, npz
from steadfed_worker.data.loading import read_site
from support.data_files import load, read_later, rows_of

X = np.arange(1.0, 25.0).reshape(2, 12)


def write(path, x=X):
    if path.suffix == ".npz":
        np.savez(path, x=x, y=[0, 1])
    elif path.suffix == ".json":
        path.write_text(json.dumps({"user_data": {"u": {"x": x.tolist(), "y": [0, 1]}}}))
    else:
        path.write_text("".join(f"{y} " + " ".join(f"{i}:{v}" for i, v in enumerate(x[y], 1)) + "\n" for y in (0, 1)))
    return path, {".npz": "arrays", ".json": "leaf"}.get(path.suffix, "libsvm")


@pytest.mark.parametrize("name", ["a.npz", "a.json", "a.libsvm"])
def test_every_format_honours_a_shape_or_refuses_it(tmp_path, name):
    for keys, expected in [
        ({"shape": [3, 2, 2]}, X.reshape(2, 3, 2, 2)),
        ({"shape": [3, 2, 2], "channels": "last"}, np.moveaxis(X.reshape(2, 2, 2, 3), 3, 1)),
        ({"shape": [4, 3]}, X.reshape(2, 4, 3)),
    ]:
        setup = load(*write(tmp_path / name), **keys)
        np.testing.assert_array_equal(rows_of(setup).x, expected)
        zipped = tmp_path / f"{name}.gz"
        zipped.write_bytes(gzip.compress((tmp_path / name).read_bytes()))
        np.testing.assert_array_equal(read_later(setup, zipped), expected)
    with pytest.raises(InputError, match=r"shape, \[1, 3, 3\]"):
        load(*write(tmp_path / name), shape=[1, 3, 3])


def test_axes_are_never_scrambled_to_fit(tmp_path):
    with pytest.raises(InputError, match=r"has shape \[3, 4\], which does not fit"):
        load(*write(tmp_path / "a.npz", X.reshape(2, 3, 4)), shape=[4, 3])
    np.testing.assert_array_equal(rows_of(load(tmp_path / "a.npz", "arrays", shape=[12])).x, X)


@pytest.mark.parametrize(
    ("stored", "keys"),
    [((4, 4, 4), {}), ((5, 6, 3), {}), ((3, 3, 3), {"channels": "last"}), ((3, 5, 3), {"shape": [3, 3, 5]})],
)
def test_channels_are_in_one_place_for_training_sites_and_predictions(tmp_path, stored, keys):
    x = np.random.default_rng(0).normal(size=(2, *stored))
    setup = load(*write(tmp_path / "a.npz", x), **keys)
    setup.write_rows("client-00", tmp_path / "site.npz")
    at_site = read_site(tmp_path / "site.npz", setup.federation.data).x
    for found in (rows_of(setup).x, at_site, read_later(setup, tmp_path / "a.npz")):
        np.testing.assert_array_equal(found, np.moveaxis(x, 3, 1))


def test_libsvms_first_index_is_settled_once(tmp_path, caplog):
    (tmp_path / "zero.libsvm").write_text("0 0:1 2:3\n1 1:2\n")
    (tmp_path / "new.libsvm").write_text("0 1:5\n2:7\n")  # a row to predict needs no label
    setup = load(tmp_path / "zero.libsvm", "libsvm")
    assert read_later(setup, tmp_path / "new.libsvm").tolist() == [[0, 5, 0], [0, 0, 7]]
    from_one = load(*write(tmp_path / "one.libsvm"))
    assert from_one.federation.data.layout_keys() == {}
    assert read_later(from_one, tmp_path / "zero.libsvm")[0, :3].tolist() == [1, 0, 3]
    assert "counts features from 0, but the schema" in caplog.text
    with pytest.raises(InputError, match=r"uses the index 0, but .* the indices 1 to 2"):
        load(tmp_path / "zero.libsvm", "libsvm", first_index=1)


def test_a_run_from_before_first_index_was_recorded_resumes(tmp_path):
    (tmp_path / "zero.libsvm").write_text("0 0:1 2:3\n1 1:2\n")
    federation = load(tmp_path / "zero.libsvm", "libsvm").federation
    older = federation.model_copy(update={"data": federation.data.model_copy(update={"first_index": None})})
    RunFolder.create(tmp_path / "old", older, b"secret")
    assert RunFolder(tmp_path / "old", federation).secret == b"secret"
    RunFolder.create(tmp_path / "new", federation)
    with pytest.raises(InputError, match=r"changed settings: schema\.first_index"):
        RunFolder(tmp_path / "new", older)


def test_sites_that_count_differently_are_refused(tmp_path):
    (tmp_path / "a.libsvm").write_text("0 0:1 1:3\n1 0:2 1:2\n")
    (tmp_path / "b.libsvm").write_text("0 1:1 2:3\n1 1:2 2:2\n")
    with pytest.raises(InputError, match="seems to count them from 1 to 2"):
        load(tmp_path, "libsvm")
    assert load(tmp_path, "libsvm", first_index=0).federation.data.shape == [3]


@pytest.mark.parametrize("index", [10**7, 5 * 10**8, 2**31 - 1, 10**11, 10**30])
def test_a_huge_libsvm_index_is_refused(tmp_path, index):
    (tmp_path / "a.libsvm").write_text(f"0 1:1\n1 {index}:1\n")
    with pytest.raises(InputError, match="limit of 16,777,216"):
        load(tmp_path, "libsvm")


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [((10**11,), "<f8", "100,000,000,000 values"), ((10**9,), "<f8", "less data"), ((9,), "<U400000000", "less data")],
)
def test_an_npz_header_is_not_believed(tmp_path, shape, dtype, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(64))
    with pytest.raises(InputError, match=message):
        load(tmp_path, "arrays")


def test_an_npz_file_may_inflate_only_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "_FREELY_INFLATED", 10**6)
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((2, 10**5)), y=[0, 1])
    with pytest.raises(InputError, match="unpacks to 2 MB, over the limit of 1 MB"):
        load(tmp_path, "arrays")
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 10**5)), y=[0, 1])
    assert load(tmp_path, "arrays").federation.data.shape == [10**5]


def test_leaf(tmp_path, caplog):
    for part, users in (("train", {"u1": [0, 1], "u2": [1]}), ("test", {"u1": [1], "u2": [0], "u3": []})):
        data = {user: {"x": [[y, 1, 2, 3] for y in labels], "y": labels} for user, labels in users.items()}
        (tmp_path / f"{part}.json").write_text(json.dumps({"users": list(users), "user_data": data}))
    keys = {"test_path": str(tmp_path / "test.json"), "partition": {"kind": "column", "column": "user"}}
    setup = load(tmp_path / "train.json", "leaf", shape=[1, 2, 2], **keys)
    rows = setup.rows["u1"]
    assert (rows.y.tolist(), rows.is_train.tolist()) == ([0, 1, 1], [True, True, False])
    assert rows.x[1].tolist() == [[[1, 1], [2, 3]]]
    assert "no rows for these users: u3" in caplog.text
    (tmp_path / "new.json").write_text('{"user_data": {"u": {"x": [[4, 3, 2, 1]]}}}')
    assert read_later(setup, tmp_path / "new.json").tolist() == [[[[4, 3], [2, 1]]]]


@pytest.mark.parametrize(
    ("users", "message"),
    [
        ('"a": {"x": [[1], [2]], "y": [0]}, "b": {"x": [[3]], "y": [1, 0]}', "'a' has 2 rows in x but 1 labels"),
        ('"a": {"x": [[1]], "y": [0]}, "a": {"x": [[3]], "y": [1]}', "the key 'a' twice"),
        ('"a": {"x": [[1], [2]], "y": [0, null]}', "null as the label of row 2"),
        ('"a": {"x": [[1], [2, 3]], "y": [0, 1]}', "numeric rows, all of one length"),
        ('"a": {"x": [[1]], "y": [0]}, "b": {"x": [[3, 4]], "y": [1]}', "differ in shape"),
        ('"a": ' + "[" * 200_000, "nested too deeply"),
        ('"a": [' + "0," * 300_000 + "0]", "over the limit of 250,000"),
    ],
    ids=range(7),
)
def test_broken_leaf_files_are_explained(tmp_path, monkeypatch, users, message):
    monkeypatch.setattr(leaf, "_MAX_VALUES", 250_000)
    (tmp_path / "a.json").write_text('{"user_data": {' + users + "}}")
    with pytest.raises(InputError, match=message):
        load(tmp_path, "leaf")
