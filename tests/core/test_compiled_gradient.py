"""The compiled gradient of a perceptron under a ridge head, beside autograd in float64 and scikit-learn's ridge."""

import shutil
from itertools import pairwise

import pytest
import torch
from sklearn.linear_model import Ridge

from steadfed_core.native.learning import RidgeGradient

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler at install time"),
    pytest.mark.usefixtures("each_build"),
]


def drawn(widths, outputs, *counts):
    generator = torch.Generator().manual_seed(sum(widths))
    x = torch.randn(sum((before + 1) * after for before, after in pairwise(widths)), generator=generator) / 4

    def batch(rows):
        y = (
            torch.randint(outputs, (rows,), generator=generator)
            if outputs > 1
            else torch.randn(rows, generator=generator)
        )
        return torch.randn(rows, widths[0], generator=generator), y

    return x, *map(batch, counts)


def by_autograd(x, widths, outputs, centred, for_head, batch):
    x = x.double().requires_grad_()

    def features(values, at=0):
        for before, after in pairwise(widths):
            weight, bias = x[at : at + (before + 1) * after].split([before * after, after])
            values, at = (values.double() @ weight.view(after, before).T + bias).relu(), at + (before + 1) * after
        return values

    def wanted(y):
        return (torch.eye(outputs)[y] if outputs > 1 else y[:, None]).double()

    head = Ridge(alpha=0.1 * len(for_head[1]), fit_intercept=centred)
    head.fit(features(for_head[0]).detach().numpy(), wanted(for_head[1]).numpy())
    scores = features(batch[0]) @ torch.tensor(head.coef_).reshape(outputs, -1).T + torch.tensor(head.intercept_)
    (scores - wanted(batch[1])).square().sum(dim=1).mean().backward()
    return x.grad


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("widths", "outputs", "rows"),
    [
        ([3, 6], 1, (9, 1)),
        ([5, 4], 3, (4, 7)),
        ([17, 33, 9], 2, (31, 13)),
        ([100, 70, 15, 24], 17, (30, 65)),
        ([784, 64, 32], 10, (64, 32)),
    ],
)
def test_it_is_the_gradient_under_the_head_of_the_other_batch(widths, outputs, rows, centred):
    x, for_head, batch = drawn(widths, outputs, *rows)
    compiled = RidgeGradient(widths, outputs, 0.1, centred=centred)
    for second in (batch, for_head):
        expected = by_autograd(x, widths, outputs, centred, for_head, second)
        assert (compiled(x, for_head, second) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_relu_hides_no_value_that_is_not_finite(value):
    x, batch = drawn([5, 4], 3, 9)
    x[-1] = value
    assert RidgeGradient([5, 4], 3, 0.1, centred=True)(x, batch, batch).isnan().all()


def test_what_it_cannot_read_safely_is_left_to_torch():
    x, (inputs, y) = drawn([5, 4], 3, 9)
    compiled = RidgeGradient([5, 4], 3, 0.1, centred=True)
    assert compiled(x, (inputs, y), (inputs, y)) is not None
    assert compiled(x[1:], (inputs, y), (inputs, y)) is None
    for odd in [
        (inputs.double(), y),
        (inputs[1:], y),
        (inputs, y.int()),
        (inputs.T.contiguous().T, y),
        (inputs[:0], y[:0]),
    ]:
        assert compiled(x, (inputs, y), odd) is None
        assert compiled(x, odd, (inputs, y)) is None
