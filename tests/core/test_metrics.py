import warnings

import numpy as np
import pytest
from sklearn import metrics as oracle

from steadfed_core.metrics import metric_of
from steadfed_core.metrics.base import Predictions


def measure(name, predictions):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return metric_of(name).measure(predictions)


def classified(truth, scores):
    scores = np.array(scores, dtype=float)
    return Predictions(np.array(truth), scores.argmax(axis=1), scores)


def estimated(truth, answers):
    return Predictions(np.array(truth), np.array(answers), np.empty((len(truth), 0)))


@pytest.mark.parametrize(("classes", "present"), [(2, [0, 1]), (3, [0, 1, 2]), (5, [0, 2, 3])])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_classification_metrics_agree_with_scikit_learn(classes, present, seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(present, 200, p=rng.dirichlet([5] * len(present)))
    weights = rng.integers(1, 5, (200, classes)) + np.eye(classes)[truth]  # few values, so many ties
    found = classified(truth, weights / weights.sum(axis=1, keepdims=True))
    judged, scores, every = [1] if classes == 2 else present, found.scores, range(classes)
    macro = {"labels": judged, "average": "macro", "zero_division": 0}
    expected = {
        "accuracy": oracle.accuracy_score(truth, found.answers),
        "auroc": np.mean([oracle.roc_auc_score(truth == k, scores[:, k]) for k in judged]),
        "average_precision": np.mean([oracle.average_precision_score(truth == k, scores[:, k]) for k in judged]),
        "brier": oracle.brier_score_loss(truth, scores, labels=every),
        "log_loss": oracle.log_loss(truth, scores, labels=every),
        "balanced_accuracy": oracle.balanced_accuracy_score(truth, found.answers),
        "recall": oracle.recall_score(truth, found.answers, **macro),
        "precision": oracle.precision_score(truth, found.answers, **macro),
        "f1": oracle.f1_score(truth, found.answers, **macro),
    }
    assert {name: measure(name, found) for name in expected} == pytest.approx(expected)


def test_regression_metrics_agree_with_scikit_learn():
    truth, noise = np.random.default_rng(0).lognormal(size=(2, 50))
    answers = truth + noise - 1
    expected = {
        "mse": oracle.mean_squared_error(truth, answers),
        "rmse": oracle.root_mean_squared_error(truth, answers),
        "mae": oracle.mean_absolute_error(truth, answers),
        "r2": oracle.r2_score(truth, answers),
    }
    assert {name: measure(name, estimated(truth, answers)) for name in expected} == pytest.approx(expected)


def test_always_saying_no_scores_nothing_on_the_rare_class():
    found = classified([0] * 19 + [1], [[0.95, 0.05]] * 20)
    expected = {"auroc": 0.5, "average_precision": 0.05, "balanced_accuracy": 0.5, "recall": 0, "precision": 0, "f1": 0}
    assert {name: measure(name, found) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("rows", [1, 4])
def test_rows_of_one_class_leave_undefined_what_needs_two(rows):
    negatives, positives = (classified([label] * rows, [[0.3, 0.7]] * rows) for label in (0, 1))
    for name in ("auroc", "average_precision", "balanced_accuracy"):
        assert measure(name, negatives) is measure(name, positives) is None
    for name in ("recall", "precision", "f1"):
        assert (measure(name, negatives), measure(name, positives)) == (None, 1)
    assert measure("brier", negatives) == pytest.approx(0.49)
    assert measure("log_loss", negatives) == pytest.approx(-np.log(0.3))


@pytest.mark.parametrize("rows", [1, 3])
def test_a_constant_target_has_no_r2(rows):
    assert measure("r2", estimated([0.1] * rows, [0.2] * rows)) is None


def test_scores_of_the_squared_loss_are_cut_to_probabilities():
    found = classified([0, 1], [[1.4, -0.4], [1.2, -0.2]])
    assert measure("brier", found) == pytest.approx(0.5)
    assert measure("log_loss", found) == pytest.approx(52 * np.log(2) / 2)
    assert measure("brier", classified([0], [[-0.1, -0.2, -0.3]])) == pytest.approx(2 / 3)
    assert found.scores[0, 1] == -0.4


def test_other_spellings_are_stored_under_the_one_name():
    spellings = {"ROC-AUC": "auroc", "AUPRC": "average_precision", "R²": "r2", "brier_score_loss": "brier", "F1": "f1"}
    assert {word: metric_of(word).written() for word in spellings} == spellings
