import shutil

import numpy as np
import pytest

from steadfed_core.errors import InputError
from steadfed_core.native.learning import RidgeGradient
from steadfed_worker.learning import batching, lockstep
from support.experiments import MARINA, STATEFUL, interrupted, regression_file, rounds, run_small, weights

SHRINK = {"model.head": "shrink", "model.loss": "cross_entropy"}
UNEQUAL = {"data.partition": {"kind": "dirichlet", "clients": 7, "alpha": 0.5}, "method.batch_size": 64}
CASES = {
    "a shared head": {"model.head": "shared", "model.l2": 0.01},
    "a carried head, under attack": STATEFUL,
    "marina": MARINA,
    "sites of unequal size": SHRINK | UNEQUAL,
    "a skip connection": SHRINK | {"model.backbone.skip": True},
    "each site's means": {"model.backbone.site_means": True} | UNEQUAL,
    "a cnn": {"model.backbone": {"kind": "cnn", "channels": [4, 4], "widths": [8]}},
    "local steps": SHRINK | {"method.local_steps": 2},
    "attackers that train": SHRINK | {"byzantine": [{"clients": 1, "attack": "label_flip"}]},
    "attackers that watch": SHRINK | {"byzantine": [{"clients": 1, "knowledge": "all", "attack": "alie"}]},
}


@pytest.fixture
def batches(monkeypatch):
    """The sizes of the groups whose gradients were computed together."""
    sizes, by_vmap = [], batching._by_vmap
    monkeypatch.setattr(batching, "_by_vmap", lambda group: sizes.append(len(group)) or by_vmap(group))
    return sizes


def flat(folder):
    return np.concatenate([tensor.ravel() for _, tensor in sorted(weights(folder).items())])


def assert_only_the_rounding_differs(tmp_path, changes, batches):
    run_small(tmp_path / "alone", changes)
    assert not batches
    run_small(tmp_path / "together", changes | {"batch_clients": 4})
    assert 1 < max(batches) <= 4
    np.testing.assert_allclose(flat(tmp_path / "together"), flat(tmp_path / "alone"), atol=2e-6)


@pytest.mark.parametrize("changes", CASES.values(), ids=CASES)
def test_batched_clients_learn_what_single_ones_learn(tmp_path, batches, changes):
    assert_only_the_rounding_differs(tmp_path, changes, batches)


def test_so_they_do_in_a_regression(tmp_path, batches):
    regression_file(path := tmp_path / "rows.npz", sites=4)
    data = {
        "kind": "arrays",
        "path": str(path),
        "task": "regression",
        "partition": {"kind": "column", "column": "site"},
    }
    assert_only_the_rounding_differs(tmp_path, {"data": data, "model.head": "shrink", "method.lr": 0.02}, batches)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler at install time")
def test_only_batched_clients_use_the_compiled_gradient(tmp_path, monkeypatch):
    found, call = [], RidgeGradient.__call__
    monkeypatch.setattr(RidgeGradient, "__call__", lambda *given: found.append(call(*given)) or found[-1])
    run_small(tmp_path / "alone", {"model.l2": 0.01})
    assert not found
    run_small(tmp_path / "together", {"model.l2": 0.01, "batch_clients": 4})
    assert {each is not None for each in found} == {True}
    np.testing.assert_allclose(flat(tmp_path / "together"), flat(tmp_path / "alone"), atol=2e-6)


def test_a_batched_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    settings = STATEFUL | {"rounds": 12, "batch_clients": 3}
    interrupted(tmp_path / "resumed", settings, monkeypatch)
    run_small(tmp_path / "resumed", settings, resume=True)
    run_small(tmp_path / "whole", settings)
    np.testing.assert_array_equal(flat(tmp_path / "resumed"), flat(tmp_path / "whole"))
    assert len(rounds(tmp_path / "resumed")) == len(rounds(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (SHRINK | {"privacy": {"epsilon": 8}}, "privacy"),
        ({"model.precision": "bfloat16"}, "precision: bfloat16"),
        (SHRINK | {"model.class_weights": "balanced"}, "class_weights"),
        ({"model.backbone": {"kind": "support.gpu_modules:Recurrent"}}, "a custom"),
    ],
)
def test_it_says_when_it_has_no_effect(tmp_path, batches, caplog, changes, reason):
    run_small(tmp_path, changes | {"batch_clients": 4, "rounds": 2})
    assert f"batch_clients has no effect with {reason}" in caplog.text
    assert not batches


def test_over_grpc_it_changes_no_bit(tmp_path, caplog):
    run_small(tmp_path / "alone", SHRINK | {"rounds": 4})
    run_small(tmp_path / "grpc", SHRINK | {"rounds": 4, "batch_clients": 4}, "grpc", processes=1)
    assert "batch_clients has no effect with --transport grpc" in caplog.text
    np.testing.assert_array_equal(flat(tmp_path / "grpc"), flat(tmp_path / "alone"))


def test_no_clients_at_once_is_refused(tmp_path):
    with pytest.raises(InputError, match="batch_clients"):
        run_small(tmp_path, {"batch_clients": 0})


def test_pieces_in_step_may_ask_different_numbers_of_questions():
    asked = []

    def work(count):
        return lambda: [lockstep.ask((count, step), alone=None) for step in range(count)]

    def answer(questions):
        asked.append(questions)
        return [10 * count + step for count, step in questions]

    assert lockstep.in_step([work(2), work(0), work(1)], answer) == [[20, 21], [], [10]]
    assert asked == [[(2, 0), (1, 0)], [(2, 1)]]
