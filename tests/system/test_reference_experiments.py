"""The files in ../shared/experiments, on their first seed. `benchmarks/run reference` runs every seed."""

import pytest

import steadfed


@pytest.mark.parametrize(
    ("name", "reached"),
    [
        ("a9a", lambda summary: abs(summary["train_loss"] - 0.37272374686) < 1e-6),
        ("digits", lambda summary: summary["metric"]["mean"] >= 0.94),
        ("school", lambda summary: summary["metric"]["mean"] <= 107),
        ("writers-marina", lambda summary: summary["metric"]["mean"] >= 0.95),
        ("writers-sparse", lambda summary: summary["metric"]["mean"] >= 0.95),
    ],
)
def test_a_reference_experiment_runs_unchanged(tmp_path, shared, name, reached):
    assert reached(steadfed.run(shared / "experiments" / f"{name}.yaml", out=tmp_path).summary)
