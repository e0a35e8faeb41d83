import numpy as np
import pytest
import torch

from steadfed_core.heads import shrinkage


def departure(z, r):
    head = shrinkage.fit_departure(torch.tensor(z), torch.tensor(r), r.shape[1])
    return lambda at: head(torch.tensor(at)).numpy()


@pytest.mark.parametrize("n", [1, 3, 25])
def test_it_is_the_posterior_average_of_gaussian_processes(n):
    rng = np.random.default_rng(n)
    z, new = rng.normal(size=(n, 5)) + 1, rng.normal(size=(4, 5))
    r = z @ rng.normal(size=(5, 2)) + rng.normal(size=(n, 2))

    def kernel(p, q, a, b):
        return a * (p - z.mean(0)) @ (q - z.mean(0)).T / (z**2).sum(1).mean() + b

    logs, predictions = [], []
    for i, a in enumerate(shrinkage._WEIGHT_RATIOS):
        for j, b in enumerate(shrinkage._OFFSET_RATIOS):
            covariance = np.eye(n) + kernel(z, z, a, b)
            solved = np.linalg.solve(covariance, r)
            logs.append(-0.7 * (i + j) - np.linalg.slogdet(covariance)[1] - (n + 1) * np.log((r * solved).sum() + 0.1))
            predictions.append(kernel(new, z, a, b) @ solved)
    weights = np.exp(logs - np.max(logs))
    np.testing.assert_allclose(departure(z, r)(new), np.average(predictions, axis=0, weights=weights), atol=1e-8)


def excess_error(rows, difference):
    """Over the noise's, which is 1, when the common head is off by `difference` in each of 8 features."""
    errors = []
    for rng in map(np.random.default_rng, range(100)):
        z, new, truth = rng.normal(size=(rows, 8)), rng.normal(size=(200, 8)), np.full((8, 1), difference)
        errors.append(((departure(z, z @ truth + rng.normal(size=(rows, 1)))(new) - new @ truth) ** 2).mean())
    return np.mean(errors)


def test_three_rows_barely_move_a_good_head_and_many_correct_a_bad_one():
    assert excess_error(3, 0.0) < 0.06
    assert excess_error(200, 1.0) < 0.06
