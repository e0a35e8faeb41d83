import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from steadfed_core.heads import RidgeHead, SgdHead
from steadfed_core.heads.base import Features
from steadfed_core.heads.ridge import fit_ridge
from steadfed_core.methods.values import Point
from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.problems import problem_of
from steadfed_core.problems.losses import Squared
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.model import Model
from steadfed_core.settings.schema import Schema
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.learning.examples import Examples, Sample
from steadfed_worker.learning.objective import Objective, Private
from steadfed_worker.learning.update import Memory, compute

CPU = torch.device("cpu")
MOMENTUM = {"kind": "momentum", "lr": 0.1}


def objective(head, method=MOMENTUM, rows=30, l2=0.0, widths=(4,)):
    """Three classes from five features, through a ReLU layer of four."""
    plan = Plan(
        run_id="",
        seed=1,
        threads=1,
        deadline=1,
        data={"task": "classification", "classes": ["a", "b", "c"], "shape": [5]},
        model={"backbone": {"kind": "mlp", "widths": list(widths)}, "head": head, "l2": l2},
        method=method,
        compression="none",
    )
    generator = torch.Generator().manual_seed(0)
    data = Examples(torch.randn(rows, 5, generator=generator), torch.randint(3, (rows,), generator=generator))
    return Objective(plan, SharedModel(plan.model, plan.data, 1, CPU), data, data)


def reply(site, kind, point, memory, rng):
    update, memory = compute(site, pb.Task(kind=kind), point, memory, rng)
    return update.vector, memory


def features(x, examples):
    return np.maximum(examples.x.double().numpy() @ x[:20].reshape(4, 5).T + x[20:], 0)


def ridge(x, examples, penalty):
    return Ridge(alpha=penalty * len(examples)).fit(features(x, examples), np.eye(3)[examples.y])


def squared_loss(x, head, examples):
    return ((head.predict(features(x, examples)) - np.eye(3)[examples.y]) ** 2).sum(1).mean()


def finite_differences(function, x):
    return np.array([(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])


def test_the_full_ridge_gradient_is_that_of_the_objective_with_the_head_refitted():
    site = objective({"kind": "ridge", "penalty": 0.1}, l2=0.02)

    def profile(x):
        head = ridge(x, site.train, 0.1)
        return squared_loss(x, head, site.train) + 0.1 * (head.coef_**2).sum() + 0.01 * x @ x

    x = site.shared.x.clone()
    gradient, _ = site.gradient(x, site.everything(None), Private())
    np.testing.assert_allclose(gradient, finite_differences(profile, x.double().numpy()), atol=1e-5)
    assert site.fit(x, Private(), np.random.default_rng(0)).train_loss == pytest.approx(profile(x.double().numpy()))


@pytest.mark.parametrize("head", ["ridge", "sgd"])
def test_the_written_out_gradient_of_several_layers_is_that_of_autograd(head):
    site = objective({"kind": head}, widths=[7, 6, 4])
    x, sample = site.shared.x.clone(), site.sample(np.random.default_rng(0))
    assert site._perceptron is not None
    found = site.gradient(x, sample, Private())[0]
    torch.testing.assert_close(found, site._by_autograd(sample, Private())[0], rtol=1e-5, atol=1e-9)
    assert found[:35].any()


def test_the_minibatch_ridge_gradient_holds_the_head_of_the_other_batch_fixed():
    site = objective({"kind": "ridge", "penalty": 0.1})
    x, sample = site.shared.x.clone(), site.sample(np.random.default_rng(0))
    head = ridge(x.double().numpy(), sample.head, 0.1)
    expected = finite_differences(lambda at: squared_loss(at, head, sample.gradient), x.double().numpy())
    np.testing.assert_allclose(site.gradient(x, sample, Private())[0], expected, atol=1e-5)


@pytest.mark.parametrize("rows", [3, 20])
@pytest.mark.parametrize(("penalty", "bias"), [(0.3, True), (0.3, False), (0.0, True)])
def test_ridge_matches_scikit_learn(rows, penalty, bias):
    rng = np.random.default_rng(0)
    z, t = rng.normal(size=(rows, 6)), rng.normal(size=(rows, 2))
    head = fit_ridge(RidgeHead(penalty=penalty, bias=bias), torch.tensor(z), torch.tensor(t))
    expected = Ridge(alpha=max(penalty * rows, 1e-9), fit_intercept=bias).fit(z, t)
    np.testing.assert_allclose(head.weight.T, expected.coef_, atol=1e-5)
    np.testing.assert_allclose(head.bias, expected.intercept_, atol=1e-5)


@pytest.mark.parametrize(("width", "outputs", "bias"), [(1, 1, True), (16, 16, False), (37, 10, True)])
def test_the_compiled_ridge_matches_scikit_learn(width, outputs, bias):
    z, t = (torch.randn(50, count, generator=torch.Generator().manual_seed(count)) + 3 for count in (width, outputs))
    head = fit_ridge(RidgeHead(penalty=0.02, bias=bias), z, t.flip(0))
    expected = Ridge(alpha=1, fit_intercept=bias).fit(z.double().numpy(), t.flip(0).double().numpy())
    np.testing.assert_allclose(head.weight.T.squeeze(), expected.coef_.squeeze(), atol=1e-6)
    np.testing.assert_allclose(head.bias, expected.intercept_, atol=1e-6)


def problem(loss, classes):
    schema = Schema(task="classification", classes=list("abc")[:classes], shape=[4])
    return problem_of(schema, Model(backbone="linear", loss=loss))


TORCH_LOSSES = {
    "squared": lambda scores, y: (scores - torch.eye(3)[y]).square().sum(1).mean(),
    "cross_entropy": lambda scores, y: -scores.log_softmax(1)[range(len(y)), y].mean(),
    "logistic": lambda scores, y: (1 + ((1 - 2 * y) * scores[:, 0]).exp()).log().mean(),
}


@pytest.mark.parametrize("rows", [3, 12])  # fewer than there are features, and more
@pytest.mark.parametrize(("loss", "outputs"), [("squared", 3), ("cross_entropy", 3), ("logistic", 1)])
def test_sgd_head_matches_torch_optim(loss, outputs, rows):
    torch.manual_seed(0)
    z, y, layer = torch.randn(rows, 4), torch.randint(max(outputs, 2), (rows,)), torch.nn.Linear(4, outputs)
    task = problem(loss, max(outputs, 2))
    head = SgdHead(lr=0.1, steps=3).fit(Features(z, y, task, None), LinearMap.copy_of(layer))
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        TORCH_LOSSES[loss](layer(z), y).backward()
        optimiser.step()
    torch.testing.assert_close(head(z), layer(z).detach())
    torch.testing.assert_close(task.loss.mean(head(z), y), TORCH_LOSSES[loss](head(z), y))


@pytest.mark.parametrize(("rows", "sizes"), [(100, (64, 32)), (80, (48, 32)), (41, (21, 20)), (2, (1, 1))])
def test_the_two_batches_are_disjoint(rows, sizes):
    data = Examples(torch.zeros(rows, 1), torch.arange(rows))
    head, gradient = data.disjoint_batches(64, 32, np.random.default_rng(0))
    assert (len(head), len(gradient)) == sizes
    assert len({*head.y.tolist(), *gradient.y.tolist()}) == sum(sizes)


def test_momentum_with_local_steps_and_a_norm_limit():
    method = MOMENTUM | {"beta": 0.6, "local_steps": 3, "local_lr": 0.05, "update_norm": 0.01}
    site = objective("shared", method)
    x = moved = site.shared.x.clone()
    for _ in range(3):
        moved = moved - 0.05 * site.gradient(moved, site.everything(None), Private())[0]
    expected = 0.6 * torch.ones_like(x) + 0.4 * (x - moved) / 0.05
    before = Memory({"momentum": torch.ones_like(x)})
    sent, memory = reply(site, pb.MOMENTUM, Point(x), before, np.random.default_rng(0))
    torch.testing.assert_close(memory.tensors["momentum"], expected)
    torch.testing.assert_close(sent, 0.01 * expected / expected.norm())


@pytest.mark.parametrize("head", ["shared", "ridge", "sgd", "shrink"])
def test_a_difference_uses_one_sample_and_one_starting_head(head):
    site = objective(head, {"kind": "marina", "lr": 0.1, "p": 0.1, "batch_size": 4})
    x, sample = site.shared.x.clone(), site.sample(np.random.default_rng(3))
    (now, fitted), (before, _) = site.gradient(x, sample, Private()), site.gradient(x + 0.1, sample, Private())
    sent, memory = reply(site, pb.DIFFERENCE, Point(x, x + 0.1), Memory(), np.random.default_rng(3))
    assert sent.any()
    assert torch.equal(sent, now - before)
    assert torch.equal(memory.private.head.weight, fitted.head.weight) if head == "sgd" else memory.private.head is None


def test_full_batch_size_replaces_the_full_gradient():
    site = objective("shared", {"kind": "marina", "lr": 0.1, "p": 0.1, "full_batch_size": 10})
    x, rows = site.shared.x.clone(), site.train.batch(10, np.random.default_rng(3))
    sent, _ = reply(site, pb.FULL, Point(x), Memory(), np.random.default_rng(3))
    assert torch.equal(sent, site.gradient(x, Sample(rows, rows), Private())[0])


def test_a_gradient_in_pieces_equals_the_whole():
    site = objective("shared", rows=40_000)
    whole = site.shared.gradient(Squared().mean(site.shared.common(site.shared.features(site.train.x)), site.train.y))
    torch.testing.assert_close(site.gradient(site.shared.x.clone(), site.everything(None), Private())[0], whole)


def test_a_tie_goes_to_the_smallest_class():
    assert problem("squared", 3).answers(torch.tensor([[0.0, 2.0, 2.0], [1.0, 1.0, 1.0]])).tolist() == [1, 0]
    assert problem("logistic", 2).answers(torch.tensor([[0.0], [0.1]])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("backbone", "shape", "parameters"),
    [
        ("cnn", [3, 32, 32], 76 * 64 + 1601 * 64 + 1601 * 120 + 121 * 64 + 650),
        ("mnist_cnn", [1, 28, 28], 10 * 32 + 289 * 64 + 1601 * 128 + 1290),
        ({"kind": "mlp", "widths": [512, 256, 64]}, [1, 28, 28], 785 * 512 + 513 * 256 + 257 * 64 + 650),
        ({"kind": "linear", "width": 3}, [7], 21 + 40),
        ("resnet18", [3, 32, 32], 11_173_962),
        ({"kind": "resnet18", "norm": "group"}, [3, 32, 32], 11_173_962),
    ],
)
def test_backbones_have_the_published_sizes(backbone, shape, parameters):
    data = Schema(task="classification", classes=list("0123456789"), shape=shape)
    shared = SharedModel(Model(backbone=backbone), data, 0, CPU)
    assert shared.d == parameters
    assert shared.common(shared.features(torch.zeros(2, *shape))).shape == (2, 10)
