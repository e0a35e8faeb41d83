import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfed_core import scaling
from steadfed_runtime import storage
from support.experiments import run_small


def sites(seed, count=7):
    rng = np.random.default_rng(seed)
    return [1e6 + rng.normal(rng.normal(size=3), rng.uniform(1, 2, size=3), size=(30, 3)) for _ in range(count)]


def test_without_trimming_equal_sites_give_the_pooled_moments():
    parts = sites(0)
    mean, deviation = scaling.combine(np.stack([scaling.summarise(x, x[:, 0] * 2) for x in parts]), 0)
    pooled = np.vstack(parts)
    np.testing.assert_allclose(mean, [*pooled.mean(0), 2 * pooled[:, 0].mean()])
    np.testing.assert_allclose(deviation, [*pooled.std(0), 2 * pooled[:, 0].std()])


@given(seed=st.integers(0, 1000), mean=st.floats(-1e100, 1e100), deviation=st.floats(-1, 1e100))
def test_liars_leave_the_scale_near_the_honest_one(seed, mean, deviation):
    parts = sites(seed)
    lie = np.array([[mean] * 4, [deviation] * 4])
    found = scaling.combine(np.stack([*(scaling.summarise(x, None) for x in parts), lie, lie]), 2)[:, :3]
    pooled = np.vstack(parts)
    assert (np.abs(found[0] - pooled.mean(0)) < pooled.std(0)).all()
    np.testing.assert_allclose(np.log(found[1]), np.log(pooled.std(0)), atol=np.log(1.6))


def test_missing_and_constant_columns():
    a, b = np.array([[1, np.nan, 5, np.nan], [3, np.nan, 5, np.nan]]), np.array([[1, 4, 5, np.nan], [3, 8, 5, np.nan]])
    combined = scaling.combine(np.stack([scaling.summarise(x, None) for x in (a, b)]), 1)
    np.testing.assert_allclose(combined[:, :4], [[2, 6, 5, 0], [1, 2, 1, 1]])
    assert scaling.scaled_inputs(np.array([[1e9, np.nan, 6, 0]]), scaling.as_scaling(combined)).tolist() == [
        [10, 0, 1, 0]
    ]


def scale_of(folder):
    return storage.read_tensors(folder / "model.safetensors")[1]["plan"]["data"]["scaling"]


def test_images_are_scaled_by_channel_from_training_rows_only(tmp_path):
    x = np.random.default_rng(0).integers(80, size=(10, 5, 6, 3), dtype=np.uint8) * np.uint8([1, 2, 3])
    x[8:] = 255
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(10) % 2, is_train=np.arange(10) < 8)
    data = {"kind": "arrays", "path": str(tmp_path / "a.npz"), "task": "classification", "partition": "file"}
    found = scale_of(run_small(tmp_path / "run", {"data": data, "defence.f": 0}).folder)
    np.testing.assert_allclose(found["mean"], x[:8].mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(found["deviation"], x[:8].std(axis=(0, 1, 2)))


@pytest.mark.parametrize("lie", ["huge", "tiny"])
def test_a_lying_site_does_not_wreck_a_runs_scale(tmp_path, lie):
    liar = {"byzantine": [{"clients": 1, "attack": "mimic", "summary": lie}], "defence": {"aggregator": "mean"}}
    calm, attacked = (scale_of(run_small(tmp_path / name, more).folder) for name, more in (("a", {}), ("b", liar)))
    assert calm != attacked
    np.testing.assert_allclose(attacked["mean"] + attacked["deviation"], calm["mean"] + calm["deviation"], rtol=0.01)
