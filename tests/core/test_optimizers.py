"""Chains, Adam and schedules, against torch's own."""

import pytest
import torch

from steadfed_core.chains import NormLimit, Scale, apply_chain, apply_chain_at
from steadfed_core.methods import Marina, Momentum
from steadfed_core.optimizers import Adam
from steadfed_core.schedules import Cosine
from steadfed_core.schedules.base import When

METHODS = [Momentum, lambda **keys: Marina(p=0.5, **keys)]


def gradients(count, d=9):
    return torch.randn(count, d, generator=torch.Generator().manual_seed(0)) * torch.logspace(-4, 3, d)


@pytest.mark.parametrize("make", METHODS)
@pytest.mark.parametrize(("beta1", "beta2", "epsilon"), [(0.9, 0.999, 1e-8), (0.0, 0.5, 1e-2)])
def test_adam_under_a_cosine_is_torchs(make, beta1, beta2, epsilon):
    method = make(lr=0.1, optimizer=Adam(beta1=beta1, beta2=beta2, epsilon=epsilon), schedule="cosine")
    state, x = method.start(torch.ones(9)), torch.ones(9, requires_grad=True)
    adam = torch.optim.Adam([x], 0.1, (beta1, beta2), epsilon)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 20)
    for number, x.grad in enumerate(gradients(20), 1):
        state = method.step(state, x.grad, When(number, 20))
        adam.step()
        schedule.step()
        torch.testing.assert_close(state.x, x.detach())


def test_under_a_mask_each_coordinate_has_an_adam_of_its_own():
    """torch's skips a parameter that has no gradient, and counts steps for each."""
    method, rng = Momentum(lr=0.1, optimizer="adam"), torch.Generator().manual_seed(1)
    state, xs = method.start(torch.ones(9)), [torch.ones((), requires_grad=True) for _ in range(9)]
    adam = torch.optim.Adam(xs, 0.1)
    for number, g in enumerate(gradients(20), 1):
        mask = torch.randperm(9, generator=rng)[:3].sort().values
        before, state = state, method.step(state, torch.zeros(9).index_copy(0, mask, g[mask]), When(number, 20), mask)
        for index, x in enumerate(xs):
            x.grad = g[index] if index in mask else None
        adam.step()
        torch.testing.assert_close(state.x, torch.stack(xs).detach())
        assert (state.x != before.x).nonzero().flatten().tolist() == mask.tolist()


@pytest.mark.parametrize("size", [0.0, 1e-30, 1e15])
def test_adam_stays_finite_at_the_ends_of_its_ranges(size):
    chain = {"adam": Adam(beta1=0.99999, beta2=0.99999, epsilon=1e-30)}
    assert apply_chain(chain, torch.full((3,), size), {})[0].abs().max() < 1.1
    with pytest.raises(ValueError, match="beta1"):
        Adam(beta1=1 - 1e-9)


def test_a_warmup_is_torchs_line_and_then_its_cosine():
    schedulers = torch.optim.lr_scheduler
    sgd = torch.optim.SGD([torch.ones(1, requires_grad=True)], 1.0)
    parts = [schedulers.LinearLR(sgd, 1 / 4, total_iters=3), schedulers.CosineAnnealingLR(sgd, 8)]
    schedule = schedulers.SequentialLR(sgd, parts, [4])
    for number in range(1, 13):
        assert Cosine(warmup=4).factor(When(number, 12)) == pytest.approx(schedule.get_last_lr()[0])
        sgd.step()
        schedule.step()


@pytest.mark.parametrize(("warmup", "rounds"), [(0, 1), (3, 3), (9, 3), (2, 3)])
def test_every_round_of_a_short_run_takes_a_step(warmup, rounds):
    assert all(0 < Cosine(warmup=warmup).factor(When(n, rounds)) <= 1 for n in range(1, rounds + 1))


def test_a_chain_goes_in_order_and_changes_nothing_that_it_was_given():
    vector = torch.tensor([3.0, 4.0])
    assert apply_chain({"a": NormLimit(1), "b": Scale(10)}, vector, {})[0].tolist() == pytest.approx([6, 8])
    assert apply_chain({"b": Scale(10), "a": NormLimit(1)}, vector, {})[0].tolist() == pytest.approx([0.6, 0.8])
    chain = {"a": Adam(), "ab": Adam(beta1=0.5)}
    _, states = apply_chain(chain, vector, {"other.mean": vector})
    assert (states["a.mean"].tolist(), states["ab.mean"].tolist()) == (
        pytest.approx([0.3, 0.4]),
        pytest.approx([0.5, 0.5], rel=1e-4),
    )
    copies = {name: value.clone() for name, value in states.items()}
    apply_chain(chain, vector, states)
    apply_chain_at(torch.tensor([1]), chain, vector, states)
    torch.testing.assert_close((states, vector), (copies, torch.tensor([3.0, 4.0])), rtol=0, atol=0)
