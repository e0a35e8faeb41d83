"""Each row's gradient is cut on its own, for the built-in backbones and for a user's module."""

import pytest
import torch

from steadfed_core.errors import InputError
from steadfed_core.models.shared import SharedModel
from steadfed_worker.learning.examples import Examples
from steadfed_worker.privacy.clipping import clipper_for
from steadfed_worker.privacy.mixing import check_rows_stay_apart
from support.private_sites import CPU, federation

IMAGES = {"schema.shape": [2, 8, 8]}


def custom(name, **options):
    return {"model.backbone": {"kind": name, "options": options}}


def model(changes):
    settings = federation({"model.head": "shared"} | changes)
    return SharedModel(settings.model, settings.data, 0, CPU), settings


def batch(settings, ids=False):
    rng, shape = torch.Generator().manual_seed(0), (5, *settings.data.input_shape)
    x = torch.randint(1, 7, shape, generator=rng).float() if ids else torch.randn(shape, generator=rng)
    return Examples(x, torch.tensor([0, 1, 1, 0, 1]))


def one_by_one(shared, problem, rows):
    losses = (
        problem.training_loss(shared.common(shared.features(x[None])), y[None])
        for x, y in zip(rows.x, rows.y, strict=True)
    )
    return torch.stack([shared.gradient(loss) for loss in losses]).double()


@pytest.mark.parametrize(
    "changes",
    [
        {"model.class_weights": {"1": 3}},
        {"model.backbone": "linear", "model.loss": "squared"},
        {"model.backbone": {"kind": "mlp", "widths": [5, 4], "skip": True}, "model.loss": "logistic"},
        IMAGES | {"model.backbone": {"kind": "cnn", "channels": [3, 4], "widths": [5]}},
        custom("support.private_modules:mixing", how="layer"),
        custom("support.my_modules:Words", how="one hot"),
        custom("support.my_modules:Words", sparse=True),
        custom("support.my_modules:Recurrent") | {"schema.shape": [3, 2]},
        custom("support.private_modules:Frozen"),
    ],
    ids=str,
)
def test_the_sum_is_that_of_each_rows_own_gradient_cut_to_length(changes):
    shared, settings = model(changes)
    check_rows_stay_apart(shared)
    rows = batch(settings, ids="Words" in str(changes))
    exact = one_by_one(shared, settings.problem, rows)
    clip = float(exact.norm(dim=1).median())  # so that some are cut, and some are not
    expected = (exact * (clip / exact.norm(dim=1, keepdim=True)).clamp(max=1)).sum(dim=0)
    found = clipper_for(shared, settings.problem)(rows, clip, 0)
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(
    "changes",
    [{"model.backbone": "mlp"}, IMAGES | {"model.backbone": "mnist_cnn"}, custom("support.private_modules:Fussy")],
    ids=str,
)
@pytest.mark.parametrize("value", [1e6, 1e30, float("nan")])
def test_a_wild_row_moves_the_sum_by_no_more_than_the_clip(changes, value):
    shared, settings = model(changes)
    rows, clipper = batch(settings), clipper_for(shared, settings.problem)
    rows.x[0] = value
    assert (clipper(rows, 0.1, 0) - clipper(Examples(rows.x[1:], rows.y[1:]), 0.1, 0)).norm() <= 0.10001


def test_an_empty_batch_sums_to_zero():
    shared, settings = model({})
    rows = batch(settings)
    assert not clipper_for(shared, settings.problem)(Examples(rows.x[:0], rows.y[:0]), 1, 0).any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("batch", r"layer 1 \(BatchNorm1d\) normalises each row by the others.*GroupNorm or LayerNorm"),
        ("instance", r"layer 2 \(InstanceNorm1d\) keeps statistics.*track_running_stats"),
        ("own", r"layer 1 \(Running\) changes its buffer mean"),
        ("centred", r"layer 1 \(Centred\) lets the rows of a batch affect each other"),
    ],
)
def test_a_layer_that_mixes_rows_is_refused_by_name(name, message):
    shared, _ = model(custom("support.private_modules:mixing", how=name))
    with pytest.raises(InputError, match=message):
        check_rows_stay_apart(shared)


def test_mixing_that_no_probe_would_see_still_cannot_happen():
    shared, settings = model(custom("support.private_modules:Sly"))
    check_rows_stay_apart(shared)
    rows, clipper = batch(settings), clipper_for(shared, settings.problem)
    rows.x[0] = 100
    rest = Examples(rows.x[1:], rows.y[1:])
    assert not torch.allclose(shared.features(rows.x)[1:], shared.features(rest.x))
    assert (clipper(rows, 0.1, 0) - clipper(rest, 0.1, 0)).norm() <= 0.10001
    assert torch.equal(clipper.features(rows)[1:], clipper.features(rest))
