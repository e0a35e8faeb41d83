import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from steadfed_core.metrics.base import Predictions
from steadfed_worker.diagnostics.compute import calibration, confusion


def predictions(classes):
    rng = np.random.default_rng(0)
    scores = rng.dirichlet([0.5] * classes, 500)
    return Predictions(rng.integers(classes, size=500), scores.argmax(axis=1), scores)


def test_the_confusion_matrix_agrees_with_scikit_learn():
    tested, matrix = predictions(4), np.zeros((4, 4))
    for truth, answer, rows in confusion(tested):
        matrix[truth, answer] = rows
    np.testing.assert_array_equal(matrix, confusion_matrix(tested.truth, tested.answers))


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_on_each_side_of_a_half_agrees_with_scikit_learn(classes):
    tested = predictions(classes)
    judged = (tested.truth, tested.scores[:, 1])
    found, given = calibration_curve(
        *(judged if classes == 2 else (tested.truth == tested.answers, tested.scores.max(axis=1))),
        n_bins=2,
        strategy="uniform",
    )
    rows, expected, seen = np.array(calibration(tested)).reshape(2, -1, 3).sum(axis=1).T
    np.testing.assert_allclose([expected / rows, seen / rows], [given, found])
