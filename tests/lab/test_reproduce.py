"""The reproductions' tools. The runs themselves take hours: see docs/reproduction.md."""

import gzip
import io
import math
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import clipping
import fetch
import main
from steadfed._experiment.settings import read_experiment
from steadfed._run import load_setup
from steadfed._trials import Outcome
from steadfed._trials.trial import Mark
from study import Study

EXPERIMENTS = sorted(path.stem for path in (Path(fetch.__file__).parent / "experiments").glob("*.yaml"))


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_papers_settings_fit_the_data(shared, name):
    setup = load_setup(Study(None, shared / "data", "cpu", name).trial({}).experiment, {})
    assert len(setup.strategies) == 5


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("part", main.PARTS)
def test_every_part_asks_for_valid_experiments_and_prints_whole_tables(tmp_path, capsys, part, full):
    class Checker:
        def run(self, trials, _on_done):
            for trial in trials:
                read_experiment(trial.experiment, {})
            curve = [Mark(round=n, train_loss=0.0, replies={"full": n}) for n in (1, 2, 3)]
            return [Outcome(mean=0.5, train_loss=0.0, curve=curve) for _ in trials]

    for name in ("mnist.npz", "cifar10.npz", "school.csv", "a9a.libsvm.gz", "a9a_test.libsvm.gz"):
        (tmp_path / name).touch()
    main.PARTS[part](Study(Checker(), tmp_path, "cpu"), full)
    tables = [block.splitlines() for block in capsys.readouterr().out.split("\n\n") if block.startswith("|")]
    assert tables
    assert all(len(lines) > 2 and len({line.count("|") for line in lines}) == 1 for lines in tables)


def test_each_figure_stands_in_the_row_and_column_of_its_own_runs(tmp_path, capsys):
    def kind(choice):
        return choice if isinstance(choice, str) else choice["kind"]

    def score(run):
        """Its digits tell which run it was, and the seeds spread it by one in the last."""
        attack = kind(run["byzantine"][0]["attack"]) if run["byzantine"] else None
        tens = 1 + (run["method"]["clip"] is None) + (run["defence"].get("over") == "roster")
        return (
            10 * tens + [None, "sign_flip", "label_flip", "alie", "shift_back"].index(attack) + run["seed"] / 10
        ) / 100

    class Telling:
        def run(self, trials, _on_done):
            return [Outcome(mean=score(trial.experiment), train_loss=0.0) for trial in trials]

    (tmp_path / "mnist.npz").touch()
    clipping.mnist(Study(Telling(), tmp_path, "cpu"), False)
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-2]]
        for line in capsys.readouterr().out.split("\n\n")[1].splitlines()
    )
    assert header == ["", "no attack", "sign_flip", "label_flip", "alie", "shift_back"]
    assert rows == [
        [f"median, {name}", *(f"{tens}{units}.1 ± 0.1" for units in range(5))]
        for tens, name in enumerate(["clipping", "no clipping", "over the roster"], start=1)
    ]


def test_work_is_counted_in_passes_over_the_data():
    far, near = clipping.A9A_OPTIMUM + 2e-6, clipping.A9A_OPTIMUM + 5e-7
    replies = {"opening": 20, "full": 40, "difference": 32561}  # a difference is two gradients on 32 of 32,561 rows
    curve = [Mark(round=1, train_loss=far, replies={"opening": 20}), Mark(round=2, train_loss=near, replies=replies)]
    assert clipping._passes_to_goal(Outcome(curve=curve)) == 60 + 64
    assert clipping._passes_to_goal(Outcome(curve=curve[:1])) == math.inf


def test_tuning_finds_the_peak_and_sees_only_validation_rows(tmp_path):
    class Landscape:
        def run(self, trials, _on_done):
            assert all(trial.validation for trial in trials)
            rates = [trial.experiment["method"]["lr"] for trial in trials]
            return [Outcome(mean=None if lr > 1 else -abs(math.log(lr / 0.8))) for lr in rates]

    (tmp_path / "mnist.npz").touch()
    assert Study(Landscape(), tmp_path, "cpu", "writers").climb({}, {"method.lr": 0.01}) == {"method.lr": 0.81}


def test_fetch_converts_files_in_the_authors_formats(tmp_path, monkeypatch):
    monkeypatch.delattr("urllib.request.urlopen")
    (raw := tmp_path / "raw").mkdir()
    rng = np.random.default_rng(0)
    for name in ("a9a", "a9a.t"):
        (raw / name).write_text(f"-1 3:1 # {name}\n")
    for name in ("cleveland", "hungarian", "switzerland", "va"):
        (raw / f"processed.{name}.data").write_text("50,1,4,120,200,0,1,150,0,1.5,2,?,?,2\n")
    x, y = np.empty((1, 2), object), np.empty((1, 2), object)
    x[0, 0], x[0, 1], y[0, 0], y[0, 1] = [[1, 5, 1], [0, 6, 1]], [[1, 7, 1]], [[30], [40]], [[50]]
    savemat(raw / "school.mat", {"X": x, "Y": y})
    digits, labels = rng.integers(256, size=(3, 28, 28), dtype=np.uint8), np.arange(24, dtype=">i4")
    for part in ("train", "test"):
        (raw / f"qmnist-{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + digits.tobytes()))
        (raw / f"qmnist-{part}-labels-idx2-int.gz").write_bytes(gzip.compress(bytes(12) + labels.tobytes()))
    with tarfile.open(raw / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for label, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
            (member := tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")).size = 3073
            archive.addfile(member, io.BytesIO(bytes([label] + [10] * 1024 + [20] * 1024 + [30] * 1024)))

    fetch.main(tmp_path)
    assert gzip.decompress((tmp_path / "a9a_test.libsvm.gz").read_bytes()).endswith(b"a9a.t\n")
    assert (tmp_path / "school.csv").read_text().split() == ["school,x1,x2,score", "1,1,5,30", "1,0,6,40", "2,1,7,50"]
    heart = np.genfromtxt(tmp_path / "heart/va.csv", delimiter=",", names=True)
    assert (heart["age"], heart["oldpeak"], heart["num"]) == (50, 1.5, 2)
    mnist, cifar = np.load(tmp_path / "mnist.npz"), np.load(tmp_path / "cifar10.npz")
    np.testing.assert_array_equal(mnist["x"][~mnist["is_train"]], digits)
    assert (mnist["y"][:3].tolist(), mnist["writer"][:3].tolist()) == ([0, 8, 16], [2, 10, 18])
    assert (cifar["x"][5, 31, 0].tolist(), cifar["y"][~cifar["is_train"]].tolist()) == ([10, 20, 30], [5])
