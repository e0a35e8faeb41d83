"""`fit`, `load` and event files, as a script uses them."""

import numpy as np
import pytest
import torch
from sklearn.metrics import get_scorer

import steadfed
from steadfed import InputError
from support.commands import command
from support.experiments import read_csv, rounds, run_small

pd = pytest.importorskip("pandas")
QUICK = {"overrides": {"rounds": 12, "evaluate_every": 12}, "verbose": False, "device": "cpu"}


def frame(seed, count=150):
    """The rare class sorts first, and `init` lists it second."""
    rng = np.random.default_rng(seed)
    dose, ward = rng.normal(size=count), rng.choice(["east", "west", None], count)
    well = (dose + (ward == "east") + 0.3 * rng.normal(size=count) > -1).astype(int)
    dose[::25] = np.nan
    return pd.DataFrame({"dose": dose, "ward": pd.Categorical(ward), "well": well}, index=rng.permutation(count))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    sites = {"geneva": frame(0), "St. Gallen": frame(1)}
    return steadfed.fit(sites, target="well", out=tmp_path_factory.mktemp("fit") / "run", **QUICK)


def test_a_loaded_model_answers_as_predict_does_and_suits_scikit_learn(fitted, tmp_path):
    model, new = steadfed.load(fitted.folder / "sites/geneva"), frame(2)
    new.to_csv(tmp_path / "new.csv", index=False)
    command(tmp_path, "predict", fitted.folder / "sites/geneva", "new.csv", "--out", "out.csv")
    lines = read_csv(tmp_path / "out.csv")
    assert model.classes_.tolist() == [0, 1] != [int(key[-1]) for key in lines[0] if key.startswith("score_")]
    assert model.predict(new).tolist() == [int(line["prediction"]) for line in lines]
    chances = model.predict_proba(new[["well", "ward", "dose"]])
    np.testing.assert_allclose(chances[:, 1], [float(line["score_1"]) for line in lines], atol=1e-6)
    np.testing.assert_array_equal(model.predict_proba(new[model.feature_names_in_].to_numpy()), chances)
    assert get_scorer("roc_auc")(model, new, new.well) > 0.9
    assert model.score(new, new.well) > 0.85
    with pytest.raises(InputError, match=r"^X .*ward"):
        model.predict(new[["dose"]])


def test_commands_go_on_from_the_folder_and_a_notebook_shows_its_report(fitted):
    assert "Saved in" in command(fitted.folder, "run", "--out", ".", "--resume", "--transport", "inprocess")
    shown = fitted._repr_html_()
    assert shown.count("<") == 2
    assert "St. Gallen" in shown


def test_on_round_sees_each_round_and_ends_the_run_with_finished_models(tmp_path):
    seen, rng = [], np.random.default_rng(0)
    x = rng.normal(size=(2, 60, 3))
    sites = {name: (rows, 100 + 5 * rows[:, 0]) for name, rows in zip("ab", x, strict=True)}

    def watch(record):
        seen.append((record["round"], record["evaluation"] is not None))
        return record["round"] >= 3

    result = steadfed.fit(sites, out=tmp_path, on_round=watch, **QUICK)
    assert seen == [(1, False), (2, False), (3, False), (4, True)]
    assert result.summary["rounds"] == 4
    assert list(result.summary["metric"]["per_client"]) == ["a", "b"]
    assert steadfed.load(tmp_path / "sites/a").score(*sites["b"]) > 0.95


def test_a_module_is_trained_on_datasets_and_left_as_it_was(tmp_path):
    x = torch.randn(160, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    y = (x.mean(dim=(1, 2, 3)) > 0).long()
    sites = {name: torch.utils.data.TensorDataset(x[at::2], y[at::2]) for at, name in enumerate("ab")}
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 4), torch.nn.Flatten())
    before = module[0].weight.detach().clone()
    steadfed.fit(sites, backbone=module, out=tmp_path, **QUICK)
    torch.testing.assert_close(module[0].weight, before, rtol=0, atol=0)
    assert steadfed.load(tmp_path / "sites/a", backbone=module).score(x, y) > 0.85
    with pytest.raises(InputError, match=r"Pass the same module to steadfed\.load"):
        steadfed.load(tmp_path / "sites/a")


@pytest.mark.parametrize(
    ("sites", "options", "words"),
    [
        (frame(0), {"target": "well"}, "by its name"),
        ({"a": frame(0)}, {}, "target="),
        ({"a": frame(0)}, {"target": "wel"}, "^the site a .*wel"),
        ({"../a": frame(0)}, {"target": "well"}, "cannot name"),
        ({"a": frame(0), "b": np.zeros((9, 2))}, {"target": "well"}, "b gave no data frame"),
        ({"a": frame(0).assign(ward=[1, "x"] * 75)}, {"target": "well"}, "^the site a is not a table with one type"),
        ({"a": (np.zeros((9, 2)), np.zeros(8))}, {}, "the site a"),
        ({"a": frame(0)}, {"target": "well", "overrides": {"method.rl": 1}}, "rl"),
    ],
)
def test_a_refusal_names_the_callers_objects_and_leaves_no_folder(tmp_path, sites, options, words):
    with pytest.raises(InputError, match=words):
        steadfed.fit(sites, out=tmp_path / "run", verbose=False, **options)
    assert not (tmp_path / "run").exists()


def test_event_files_hold_the_honest_clients_figures(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    settings = {"evaluate_every": 3, "byzantine": [{"clients": 1, "attack": "label_shuffle"}]}
    summary = run_small(tmp_path, settings, tensorboard=True).summary
    found = reader.EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()

    def series(tag):
        return {event.step: event.tensor_proto.float_val[0] for event in found.Tensors(tag)}

    assert list(series("test/accuracy")) == [3, 6]
    assert series("test/accuracy")[6] == pytest.approx(summary["metric"]["mean"])
    assert series("round/bytes_up") == {record["round"]: record["bytes_up"] for record in rounds(tmp_path)}
