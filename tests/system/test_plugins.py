"""Plug-ins in processes of their own."""

from pathlib import Path

import numpy as np

import steadfed
from support.experiments import server_file, summary, weights


def test_the_worked_example(tmp_path, processes):
    processes.start("run", Path(__file__).parents[2] / "experiments/plugins/experiment.yaml", "--out", "run").wait()
    found = summary(tmp_path / "run")
    assert found["metric"]["mean"] > 0.9
    assert found["parameters"] == 16 + 513 * 24


def test_a_loader_that_forks_does_not_break_the_connection(tmp_path, processes):
    server = processes.server(server_file(tmp_path / "s.yaml", "a", {"defence.f": 0, "rounds": 100}))
    arguments = ("--data", ".", "--name", "a", "--state", "a", "--loader", "support.my_models:forking_loader")
    processes.start("worker", "--server", server.address, *arguments).wait()
    server.wait()
    np.testing.assert_allclose(weights(tmp_path / "run")["head.weight"], 1, atol=1e-2)


def test_classes_of_ones_own_train_alike_in_processes(tmp_path, processes):
    file = Path(__file__).parents[2] / "experiments/plugins/classes.yaml"
    processes.start("run", file, "--out", "run", "--processes", 1, "--device", "cpu").wait()
    found, alone = (
        summary(tmp_path / "run"),
        steadfed.run(file, transport="inprocess", out=tmp_path / "a", device="cpu"),
    )
    assert found["weights_sha256"] == alone.summary["weights_sha256"]
    assert found["metrics"]["accuracy"]["mean"] > 0.85
