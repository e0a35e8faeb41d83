"""`shrink` under cross-entropy."""

import numpy as np
import pytest
import torch
from scipy import optimize, special

from steadfed_core.heads import class_shrinkage
from steadfed_core.heads.class_shrinkage import fit_class_departure
from steadfed_core.problems.losses import CrossEntropy, Logistic
from steadfed_core.problems.losses.base import targets

FORMS = [(Logistic(), 1), (CrossEntropy(), 2), (CrossEntropy(), 4)]


def logits(scores):
    return np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores


def site(rows, outputs, width=5, seed=0):
    """Features, their true scores, and labels drawn from those. Every seed has the same truth."""
    truth, rng = np.random.default_rng(99).normal(size=(width, outputs)), np.random.default_rng(seed)
    z = rng.normal(0.3, size=(rows, width))
    scores = z @ truth * (5 / width) ** 0.5
    return z, scores, (logits(scores) + rng.gumbel(size=logits(scores).shape)).argmax(axis=1)


def departure(z, common, y, loss, steps=30):
    z, common = torch.tensor(z), torch.tensor(common)
    head = fit_class_departure(z, common, targets(torch.tensor(y), z, common.shape[1]), loss, steps)
    return head.weight.numpy(), head.bias.numpy()


def log_loss(scores, y):
    return -special.log_softmax(logits(scores), axis=1)[np.arange(len(y)), y].mean()


@pytest.mark.parametrize(("loss", "outputs"), FORMS)
@pytest.mark.parametrize(("rows", "width"), [(80, 4), (14, 16)])
def test_with_one_prior_it_is_penalised_logistic_regression_with_offsets(monkeypatch, loss, outputs, rows, width):
    grid = torch.tensor([[3.0], [1e9]], dtype=torch.float64)  # the intercept is free
    monkeypatch.setattr(class_shrinkage, "_grid", lambda _: grid)
    z, _, y = site(rows, outputs, width)
    y[:4] = np.arange(4) % max(outputs, 2)
    common = np.random.default_rng(1).normal(size=(rows, outputs)) / 2
    variance = 3.0 / (z**2).sum(axis=1).mean()

    def scores(flat):
        return common + z @ flat[outputs:].reshape(width, outputs) + flat[:outputs]

    def objective(flat):
        return rows * log_loss(scores(flat), y) + (flat[outputs:] ** 2).sum() / (2 * variance)

    best = optimize.minimize(objective, np.zeros((width + 1) * outputs), method="L-BFGS-B", tol=1e-12).x
    weight, bias = departure(z, common, y, loss)
    found, expected = (special.softmax(logits(each), axis=1) for each in (common + z @ weight + bias, scores(best)))
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(("loss", "outputs"), FORMS)
def test_few_rows_barely_move_a_good_head_and_many_correct_a_bad_one(loss, outputs):
    z, truth, y = site(4000, outputs, seed=100)

    def excess(rows, sign, seed):
        own_z, own_truth, own_y = site(rows, outputs, seed=seed)
        weight, bias = departure(own_z, sign * own_truth, own_y, loss)
        return log_loss(sign * truth + z @ weight + bias, y) - log_loss(truth, y)

    assert np.mean([excess(10, 1, seed) for seed in range(8)]) < 0.03
    assert log_loss(-truth, y) - log_loss(truth, y) > 0.4
    assert excess(1000, -1, 0) < 0.03


_Z, _, _Y = site(30, 1)
AWKWARD = {
    "one class": (_Z, 0 * _Y),
    "separable": (_Z, (_Z[:, 0] > 0).astype(int)),
    "one row": (_Z[:1], _Y[:1]),
    "constant": (0 * _Z + 7, _Y),
    "zero": (0 * _Z, _Y),
    "huge": (1e30 * _Z, _Y),
    "tiny": (1e-38 * _Z, _Y),
    "twins": (np.tile(_Z[:1], (3, 1)), np.array([0, 1, 1])),
}


@pytest.mark.parametrize(("loss", "outputs"), [*FORMS[:2], (CrossEntropy(), 100)])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_rows_give_a_finite_head_that_fits_them_no_worse(loss, outputs, case):
    z, y = AWKWARD[case]
    for sureness in (0, 50):
        common = np.float32(sureness * np.random.default_rng(0).normal(size=(len(y), outputs)))
        weight, bias = departure(np.float32(z), common, y, loss)
        assert np.isfinite([*weight.flat, *bias]).all()
        assert log_loss(common + z @ weight + bias, y) <= log_loss(common, y) + 1e-4
