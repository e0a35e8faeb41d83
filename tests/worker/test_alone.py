import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from steadfed_core.problems import problem_of
from steadfed_core.settings.model import Model
from steadfed_core.settings.schema import Schema
from steadfed_worker.alone import training
from steadfed_worker.alone.blend import Blend, choose_weight
from steadfed_worker.alone.ridge import RidgePath
from steadfed_worker.data.rows import Rows

RNG = np.random.default_rng


def alone(x, y, loss="squared", **schema):
    task = "classification" if "classes" in schema else "regression"
    problem = problem_of(Schema(task=task, shape=x.shape[1:], **schema), Model(backbone="identity", loss=loss))
    return training.train_alone(Rows(x, y), problem, torch.device("cpu"))


@pytest.mark.parametrize("shape", [(25, 4), (12, 30)])
def test_the_ridge_path_agrees_with_refitting_in_scikit_learn(shape):
    x, y = 3 + RNG(0).normal(size=shape), RNG(1).normal(size=(shape[0], 2))
    path = RidgePath(torch.tensor(x), torch.tensor(y))
    for penalty in (0.1, 30):
        np.testing.assert_allclose(path.fit(penalty).weight.T, Ridge(penalty).fit(x, y).coef_, atol=1e-9)
        np.testing.assert_allclose(path.fit(penalty).bias, Ridge(penalty).fit(x, y).intercept_, atol=1e-9)
        refitted = cross_val_predict(Ridge(penalty), x, y, cv=LeaveOneOut())
        np.testing.assert_allclose(path.left_out(penalty), refitted, atol=1e-8)


def test_its_probabilities_of_a_rare_class_are_as_good_as_logistic_regressions():
    x = RNG(0).normal(size=(6000, 3)) * [1, 100, 0.01]
    y = (RNG(1).logistic(size=6000) < x @ [2, 0.01, 0] - 4).astype(int)
    found = alone(x[:1000], y[:1000], "cross_entropy", classes=["no", "yes"]).model.estimates(x[1000:])
    best = LogisticRegression().fit(x[:1000], y[:1000]).predict_proba(x[1000:])
    assert log_loss(y[1000:], found) < 1.05 * log_loss(y[1000:], best)


def test_it_learns_a_curve_from_a_sample_of_too_many_rows(monkeypatch):
    monkeypatch.setattr(training, "_MOST_VALUES", 2**17)
    x = RNG(0).normal(size=(900, 2))
    y = 1e6 + 1e3 * x[:, 0] * x[:, 1]
    trained = alone(x[:600], y[:600])
    straight = np.abs(LinearRegression().fit(x[:600], y[:600]).predict(x[600:]) - y[600:]).mean()
    assert np.abs(trained.model.estimates(x[600:])[:, 0].numpy() - y[600:]).mean() < straight / 4
    assert np.abs(trained.unseen[:, 0].numpy() - y[:600]).mean() < straight / 4


@pytest.mark.parametrize("x", [np.ones((1, 2)), np.ones((5, 2)), np.full((5, 2), np.nan), np.zeros((3, 3, 70, 45))])
def test_rows_that_say_nothing_give_their_own_class(x):
    found = alone(x, np.ones(len(x), int), "cross_entropy", classes=["a", "b", "c"]).model.estimates(x + 1)
    assert found.isfinite().all()
    assert (found.argmax(dim=1) == 1).all()


def weight(rows, federated_noise, alone_noise):
    exact = torch.tensor(RNG(0).normal(size=(rows, 1)))
    federated, own = (
        exact + s * torch.tensor(RNG(i).normal(size=(rows, 1))) for i, s in ((1, federated_noise), (2, alone_noise))
    )
    return choose_weight(federated, own, exact, 100.0)


def test_many_rows_weigh_independent_errors_by_their_precision_and_none_favour_the_federation():
    assert weight(4000, 1, 2) == pytest.approx(4 / 5, abs=0.03)
    assert weight(4000, 3, 1) == pytest.approx(1 / 10, abs=0.03)
    assert weight(10, 100, 1) == weight(10, np.nan, 1) == 0
    assert 0.5 < weight(0, 1, 1) < 1


def test_a_federated_model_that_is_absurd_on_a_new_row_moves_its_estimate_only_so_far():
    federated = torch.tensor([np.nan, np.inf, -1e30, 12.0])
    blended = Blend(None, 0.5, 6.0)(federated, torch.full((4, 1), 10.0, dtype=torch.float64))
    assert blended[:, 0].tolist() == [10, 10, 7, 11]
