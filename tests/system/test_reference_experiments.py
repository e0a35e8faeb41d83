"""The first rounds of the files in ../shared/experiments. `benchmarks/run reference` runs them whole, on every seed."""

import pytest

import steadfed


@pytest.mark.parametrize(
    ("name", "rounds", "reached"),
    [
        ("a9a", 300, lambda summary: 0 < summary["train_loss"] - 0.37272374686 < 1e-3),  # the optimum
        ("digits", 40, lambda summary: summary["metric"]["mean"] >= 0.92),
        ("school", 40, lambda summary: summary["metric"]["mean"] <= 130),
        ("writers-marina", 40, lambda summary: summary["metric"]["mean"] >= 0.93),
        ("writers-sparse", 60, lambda summary: summary["metric"]["mean"] >= 0.87),
    ],
)
def test_a_reference_experiment_makes_its_usual_start(tmp_path, shared, name, rounds, reached):
    file = shared / "experiments" / f"{name}.yaml"
    assert reached(steadfed.run(file, out=tmp_path, transport="inprocess", overrides={"rounds": rounds}).summary)
