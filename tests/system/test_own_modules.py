"""A user's own module, from training to predict, export and personalize."""

import csv
import shutil

import numpy as np
import pytest
import torch

import steadfed
from steadfed._run import load_setup
from steadfed._use.export import export
from steadfed._use.predict import personalize, predict
from steadfed_core.settings.plugin import Plugin
from steadfed_worker.inference.site_model import SiteModel
from support.experiments import weights

CPU = torch.device("cpu")
Y = np.arange(60) % 2
VALUES = (20 + np.random.default_rng(0).normal(size=(60, 6)) + 3 * Y[:, None] * [1, -1, 1, -1, 0, 0]).astype("f4")
IDS = 1 + 2 * np.random.default_rng(0).integers(3, size=(60, 6)) + Y[:, None]


def experiment(folder, name, x, options, y=Y, **data):
    np.savez(folder / "rows.npz", x=x, y=y)
    rows = {"kind": "arrays", "path": str(folder / "rows.npz"), "task": "classification", "test_fraction": 0.2}
    return {
        "rounds": 12,
        "evaluate_every": 12,
        "data": rows | {"partition": {"kind": "iid", "clients": 2}} | data,
        "model": {"backbone": {"kind": f"support.my_modules:{name}", "options": options}, "head": "shared"},
        "method": {"kind": "momentum", "lr": 0.2, "beta": 0.0, "update_norm": 1.0},
    }


def train(folder, name, x, options, out="run", **data):
    return steadfed.run(experiment(folder, name, x, options, **data), transport="inprocess", out=folder / out)


def opened(folder, name, options):
    return SiteModel.load(folder, CPU, Plugin(name=f"support.my_modules:{name}", options=options))


def scores(model, folder, rows):
    predict(model, folder, rows, rows.with_suffix(".csv"), None)
    return np.array([line[2:] for line in csv.reader(rows.with_suffix(".csv").read_text().splitlines()[1:])], float)


def exported(model, folder, x):
    export(model, folder, folder / "model.pt2")
    return torch.export.load(folder / "model.pt2").module()(torch.tensor(x)).detach().numpy()


@pytest.mark.parametrize(
    "kind",
    [
        "batch",
        "plain batch",
        "sync",
        "lazy",
        "instance",
        "layer",
        "spectral",
        "old spectral",
        "weight",
        "old weight",
        "own",
    ],
)
def test_every_normalisation_predicts_alike_from_a_site_the_run_and_a_newcomer(tmp_path, kind):
    name, options, rows = "normalised", {"kind": kind}, tmp_path / "rows.npz"
    run = train(tmp_path, name, VALUES - 18, options, standardize=False).folder
    sites = [scores(SiteModel.load(site, CPU), site, rows) for site in sorted(run.glob("sites/*"))]
    if kind != "instance":  # which PyTorch evaluates quite unlike it trains
        assert (sites[0].argmax(1) == Y).mean() > 0.9
    from_run = scores(opened(run, name, options), run, rows)
    assert any(np.allclose(from_run, each, atol=1e-5) for each in sites)
    np.testing.assert_allclose(exported(opened(run, name, options), run, VALUES - 18), from_run, atol=1e-4)

    personalize(opened(run, name, options), rows, tmp_path / "new", None)
    x = torch.tensor(VALUES - 18)
    with torch.no_grad():
        new, old = (
            SiteModel.load(each, CPU).shared.features(x) for each in (tmp_path / "new", run / "sites/client-00")
        )
    assert (new - old).norm() < 0.3 * old.norm()


def test_the_coordinators_model_alone_is_refused_if_it_lacks_statistics(tmp_path):
    run = train(tmp_path, "normalised", VALUES, {"kind": "batch"}).folder
    shutil.rmtree(run / "sites")
    with pytest.raises(steadfed.InputError, match=r"as BatchNorm does: 1\.running_mean.*site's folder"):
        scores(opened(run, "normalised", {"kind": "batch"}), run, tmp_path / "rows.npz")


@pytest.mark.parametrize(("dtype", "casts"), [("bfloat16", True), ("float16", False), ("float64", False)])
def test_other_precisions_train_as_float32_does(tmp_path, dtype, casts):
    twin = train(tmp_path, "Precise", VALUES, {"dtype": "float32"}, out="twin").folder / "sites/client-00"
    site = train(tmp_path, "Precise", VALUES, {"dtype": dtype, "casts": casts}).folder / "sites/client-00"
    found, wanted = (scores(SiteModel.load(each, CPU), each, tmp_path / "rows.npz") for each in (site, twin))
    np.testing.assert_allclose(found, wanted, atol=0.05)
    np.testing.assert_allclose(exported(SiteModel.load(site, CPU), site, VALUES), found, atol=0.02)


@pytest.mark.parametrize(
    ("options", "x"),
    [
        ({}, IDS),
        ({"sparse": True}, IDS.astype("u1")),
        ({"how": "long"}, IDS.astype("f4")),
        ({"how": "rounded"}, IDS),
        ({"how": "one hot"}, IDS),
        ({"how": "hashed"}, IDS + 7 * 10**12),
    ],
)
def test_ids_reach_an_embedding_exactly(tmp_path, options, x):
    twin = train(tmp_path, "Words", IDS, {"how": "long"}, out="twin", standardize=False).folder
    site = train(tmp_path, "Words", x, options).folder / "sites/client-00"
    np.testing.assert_allclose(
        weights(site)["backbone.table.weight"], weights(twin)["backbone.table.weight"], atol=1e-5
    )
    found = scores(SiteModel.load(site, CPU), site, tmp_path / "rows.npz")
    np.testing.assert_allclose(exported(SiteModel.load(site, CPU), site, x), found, atol=1e-5)


def test_only_ids_are_spared_standardisation(tmp_path):
    def schema(name, options, **data):
        return load_setup(experiment(tmp_path, name, IDS, options, **data), {}).federation.data

    assert schema("Words", {"how": "packed"}).raw_inputs
    assert schema("Counts", {}).raw_inputs is None
    assert schema("Words", {"how": "long"}, raw_inputs=False).raw_inputs is False
    run = train(tmp_path, "Words", IDS, {}, y=1e6 + 1000.0 * Y, task="regression")
    assert run.summary["metric"]["mean"] < 1000**2  # the target is still standardised
    with pytest.raises(steadfed.InputError, match="takes integers, but some inputs have fractions"):
        train(tmp_path, "Words", IDS - 0.5, {}, out="fractions")
