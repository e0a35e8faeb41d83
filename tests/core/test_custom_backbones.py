import pytest
import torch

from steadfed_core.errors import InputError
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.model import Model
from steadfed_core.settings.schema import Schema


def build(name, shape=(6,), **options):
    model = Model.model_validate({"backbone": {"kind": f"support.my_modules:{name}", "options": options}})
    return SharedModel(model, Schema(task="regression", shape=list(shape)), 0, torch.device("cpu"))


def gradients(shared, inputs):
    """At three points in turn, each loaded after the module has run."""
    found = []
    for seed in range(3):
        shared.load(torch.randn(shared.d, generator=torch.Generator().manual_seed(seed)))
        with shared.training(0, len(inputs)):
            found.append(shared.gradient(shared.features(inputs).square().sum()))
    return torch.stack(found)


@pytest.mark.parametrize("moves", ["storage", "parameter"])
def test_a_module_that_moves_its_parameters_still_gets_each_vector(moves):
    inputs = torch.randn(5, 1, 3, 2, generator=torch.Generator().manual_seed(0))  # with the axis that images get
    moving, still = build("Recurrent", (1, 3, 2), moves=moves), build("Recurrent", (3, 2))
    torch.testing.assert_close(gradients(moving, inputs), gradients(still, inputs[:, 0]))
    torch.testing.assert_close(moving.tensors(), still.tensors())


@pytest.mark.parametrize("form", ["tuple", "dict", "in training"])
def test_the_features_are_found_among_several_outputs(form):
    inputs = torch.arange(18.0).view(3, 6)
    assert torch.equal(*(gradients(build("Several", form=each), inputs) for each in (form, "tensor")))


def test_buffers_that_appear_in_training_belong_to_one_client():
    shared, inputs = build("normalised", kind="own"), torch.arange(18.0).view(3, 6)
    before = shared.features(inputs)
    gradients(shared, inputs)
    own = shared.local.buffers()
    after = shared.features(inputs)
    shared.local.load({})
    assert shared.local.buffers() == {}
    shared.local.load(own)
    assert torch.equal(shared.features(inputs), after)
    assert not torch.equal(before, after)


@pytest.mark.parametrize(
    ("name", "message"),
    [("unused_lazy", r"never runs the lazy layers of spare\.weight"), ("misfit_words", "cannot be multiplied.*int64")],
)
def test_what_cannot_run_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        build(name)


def test_a_site_that_never_trained_measures_its_own_statistics():
    inputs = 5 + torch.randn(40, 6, generator=torch.Generator().manual_seed(0))

    def calibrated(kind):
        shared = build("normalised", kind=kind)
        shared.load(torch.randn(shared.d, generator=torch.Generator().manual_seed(1)))
        shared.local.load({})
        shared.local.calibrate([inputs[:25], inputs[25:]])
        return shared.custom.module

    layers = calibrated("instance")
    torch.testing.assert_close(layers[2].running_mean, layers[:2](inputs).mean((0, 2)))
    assert torch.linalg.matrix_norm(calibrated("spectral")[0].weight, 2).item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_any_precision_is_shared_and_stored_as_float32(dtype):
    inputs = torch.randn(9, 6, generator=torch.Generator().manual_seed(0))
    shared, twin, again = (build("Precise", dtype=each) for each in (dtype, "float32", dtype))
    found, wanted = gradients(shared, inputs), gradients(twin, inputs)
    assert found.dtype == torch.float32
    assert (found - wanted).norm() < 0.1 * wanted.norm()
    again.restore({name: torch.tensor(tensor.numpy()) for name, tensor in shared.tensors().items()})
    assert torch.equal(again.x, shared.x)
    assert torch.equal(again.features(inputs), shared.features(inputs))


@pytest.mark.parametrize("how", ["plain", "long", "hashed", "rounded", "one hot", "packed"])
def test_a_module_that_looks_its_inputs_up_gets_integers(how):
    ids = 1 + torch.arange(18).view(3, 6) % 5
    shared = build("Words", how=how, sparse=how != "one hot")
    assert shared.custom.ids == "input"
    given = ids + 7 * 10**12 if how == "hashed" else ids.float()
    torch.testing.assert_close(gradients(shared, given), gradients(build("Words"), ids))


def test_a_module_that_computes_with_its_inputs_is_not_taken_to_look_them_up():
    assert build("Counts").custom.ids is None


def test_a_counter_is_no_statistic():
    model = Model.model_validate({"backbone": "support.my_models:Awkward"})
    shared = SharedModel(model, Schema(task="regression", shape=[64]), 0, torch.device("cpu"))
    assert shared.local.learnt == ["norm.running_mean", "norm.running_var"]
    shared.local.calibrate([torch.ones(4, 64)])
    assert shared.custom.module.calls == 0
