"""Class weights, the threshold and site means, from training to `predict`, `personalize` and `export`."""

import json

import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics

from steadfed import InputError
from steadfed._run import load_setup
from steadfed_core.problems.decisions import best_threshold
from support.commands import command
from support.experiments import read_csv, run_small, small, weights, write_yaml
from support.hospitals import write_csv


def table(folder, labels=("no", "yes")):
    """Three sites with rare positives, each tested on its training rows."""
    rng = np.random.default_rng(0)
    (folder / "data").mkdir()
    for site in range(3):
        x = rng.normal(site / 3, size=(300, 2)).round(3)
        y = np.take(labels, rng.random(300) < special.expit(1.5 * x[:, 0] - 3.2))
        write_csv(folder / f"data/s{site}.csv", [["a", "b", "y"], *zip(*x.T, y, strict=True)])
    paths = {"path": str(folder / "data"), "test_path": str(folder / "data")}
    return {
        "rounds": 30,
        "evaluate_every": 30,
        "data": {"kind": "table", "task": "classification", "target": "y", "partition": "file", **paths},
        "model": {"backbone": "identity", "head": "shrink", "loss": "cross_entropy"},
        "method": {"kind": "momentum", "lr": 1, "beta": 0.3, "batch_size": 150},
        "defence.f": 0,
        "metrics": ["recall"],
    }


def predicted(folder, model, site="s1"):
    """Its answers, its chances of yes, and what `predict` said."""
    (folder / "out.csv").unlink(missing_ok=True)
    said = command(folder, "predict", model, f"data/{site}.csv", "--out", "out.csv", "--device", "cpu")
    rows = read_csv(folder / "out.csv")
    return np.array([row["prediction"] == "yes" for row in rows]), np.float64([row["score_yes"] for row in rows]), said


def columns(folder, site="s1"):
    rows = read_csv(folder / f"data/{site}.csv")
    return np.float64([[row["a"], row["b"]] for row in rows]), np.array([row["y"] == "yes" for row in rows])


def exported(folder, model):
    command(folder, "export", model, "--out", "m.pt2")
    extra = {"steadfed.json": ""}
    module = torch.export.load(folder / "m.pt2", extra_files=extra).module()
    return module(torch.tensor(columns(folder)[0])).numpy(), json.loads(extra["steadfed.json"])


@pytest.mark.parametrize(
    ("key", "value", "loss"),
    [
        ("class_weights", "balanced", "cross_entropy"),
        ("class_weights", {"yes": 9}, "logistic"),
        ("threshold", 0.1, "cross_entropy"),
        ("threshold", "f1", "logistic"),
    ],
)
def test_answers_change_everywhere_and_probabilities_stay_calibrated(tmp_path, key, value, loss):
    result = run_small(tmp_path / "run", table(tmp_path) | {f"model.{key}": value, "model.loss": loss})
    (answers, chances, _), truth = predicted(tmp_path, "run/sites/s1"), columns(tmp_path)[1]
    assert chances.mean() == pytest.approx(truth.mean(), abs=0.025)
    cut = {"balanced": truth.mean(), "f1": best_threshold("f1", chances, truth)}.get(str(value), 0.1)
    np.testing.assert_array_equal(answers, chances > cut)
    assert answers.sum() > 1.5 * (chances > 0.5).sum()
    assert result.summary["metric"]["per_client"]["s1"] == metrics.recall_score(truth, answers)

    scores, facts = exported(tmp_path, "run/sites/s1")
    by_weights = (scores * (facts["class_weights"] or 1)).argmax(axis=1)
    np.testing.assert_array_equal(
        by_weights if facts["threshold"] is None else scores[:, 1] > facts["threshold"], answers
    )

    command(tmp_path, "personalize", "run", "data/s1.csv", "--out", "new", "--device", "cpu")
    np.testing.assert_array_equal(predicted(tmp_path, "new")[0], answers)

    answers, chances, said = predicted(tmp_path, "run")  # the common head has no rows to work anything out from
    assert chances.mean() == pytest.approx(truth.mean(), abs=0.04)
    np.testing.assert_array_equal(answers, chances > (0.5 if isinstance(value, str) else 0.1))
    assert " ".join(said.split()).count("common model answers without it") == isinstance(value, str)


@pytest.mark.parametrize("loss", ["cross_entropy", "logistic"])
def test_the_weighted_loss_is_least_at_the_true_odds_and_counts_a_row_by_its_weight(tmp_path, loss):
    settings = table(tmp_path) | {"model.class_weights": {"yes": 9}, "model.loss": loss}
    y = torch.tensor([1] * 2 + [0] * 18)
    problem = load_setup(small(settings), {}).federation.problem.at_site(y)
    scores = torch.tensor([0, np.log(2 / 18)])[-problem.outputs :].requires_grad_()
    value = problem.training_loss(scores.expand(20, -1), y)
    assert torch.autograd.grad(value, scores)[0].abs().max() < 1e-6
    assert value.item() == pytest.approx(metrics.log_loss(y, [0.5] * 20, sample_weight=1 + 8 * y))


@pytest.mark.parametrize(
    ("goal", "score"), [("f1", metrics.f1_score), ("balanced_accuracy", metrics.balanced_accuracy_score)]
)
def test_the_threshold_is_the_best_of_all_cuts(goal, score):
    rng = np.random.default_rng(0)
    chances = rng.beta(1, 4, 60).round(1)
    labels = (rng.random(60) < chances).astype(int)
    positive = (labels + chances) / 2

    def merit(cut):
        return score([1] * 60 + [0] * 60, np.tile(chances > cut, 2), sample_weight=[*positive, *(1 - positive)])

    assert merit(best_threshold(goal, chances, labels)) == pytest.approx(max(map(merit, np.unique(chances)[:-1])))
    assert best_threshold(goal, np.full(3, 0.2), labels[:3]) == 0.5


@pytest.mark.parametrize("rule", [{"model.threshold": "balanced_accuracy"}, {"model.class_weights": "balanced"}])
def test_a_site_alone_decides_by_the_same_rule(tmp_path, rule):
    settings = table(tmp_path) | rule | {"controls": True, "rounds": 2}
    assert run_small(tmp_path / "run", settings).summary["controls"]["local_only"]["worst"] > 0.6


@pytest.mark.parametrize(
    ("labels", "written"),
    [(("no", "yes"), "yes"), ((0, 1), "1"), ((0.0, 1.0), "1"), ((False, True), "True"), (("003", "007"), "007")],
)
def test_a_class_is_named_as_its_label_whatever_yaml_would_make_of_it(tmp_path, labels, written):
    file = write_yaml(tmp_path / "e.yaml", small(table(tmp_path, labels) | {"model.class_weights": "HERE"}))
    file.write_text(file.read_text().replace("HERE", f"{{{written}: 4}}"))
    problem = load_setup(file, {}).federation.problem.at_site(torch.tensor([0, 1]))
    assert list(problem.model.class_weights.values()) == [0.4, 1.6]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"model.class_weights": {"yess": 2}}, "names yess, which is no class.\nDid you mean yes"),
        ({"model.class_weights": {"yes": 0}}, "is not balanced, or a positive weight by class"),
        ({"model.class_weights": "balanced", "model.loss": "squared"}, "needs probabilities"),
        ({"model.threshold": 20}, "20 is not a probability such as 0.2, f1 or"),
        ({"model.threshold": "f1", "data": small()["data"]}, "for two classes, but the data has 10"),
        ({"model.threshold": 0.2, "model.loss": "squared", "data.task": "regression", "data.target": "b"}, "threshold"),
    ],
)
def test_what_cannot_work_is_explained(tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        load_setup(small(table(tmp_path) | more), {})


def test_a_sites_means_go_wherever_its_model_does(tmp_path):
    backbone = {"kind": "mlp", "widths": [8], "site_means": True}
    settings = {"model.backbone": backbone, "data.standardize": False, "rounds": 8, "metrics": ["brier"]}
    result = run_small(tmp_path / "run", table(tmp_path) | settings)
    for site in ("s0", "s1"):
        x, truth = columns(tmp_path, site)
        np.testing.assert_allclose(weights(tmp_path / "run/sites" / site)["backbone.0.means"], x.mean(0), atol=1e-6)
        chances = predicted(tmp_path, f"run/sites/{site}", site)[1]
        assert result.summary["metric"]["per_client"][site] == pytest.approx(((chances - truth) ** 2).mean(), abs=1e-6)
    np.testing.assert_allclose(exported(tmp_path, "run/sites/s1")[0][:, 1], chances, atol=2e-6)
    command(tmp_path, "personalize", "run", "data/s1.csv", "--out", "new", "--device", "cpu")
    np.testing.assert_allclose(predicted(tmp_path, "new")[1], chances, atol=2e-6)

    common = weights(tmp_path / "run")
    hidden = np.maximum(0, np.hstack([x, 0 * x]) @ common["backbone.2.weight"].T + common["backbone.2.bias"])
    expected = special.softmax(hidden @ common["head.weight"].T + common["head.bias"], axis=1)[:, 1]
    np.testing.assert_allclose(predicted(tmp_path, "run")[1], expected, atol=2e-6)
