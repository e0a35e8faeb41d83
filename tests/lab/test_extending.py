"""The examples in docs/extending.md."""

import re

import numpy as np
import pytest
from sklearn.metrics import max_error

from steadfed_byzantine.strategy import ATTACKS
from steadfed_core.metrics.base import Metric, Predictions
from steadfed_core.settings.variant import Family
from support.docs import DOCS
from support.experiments import run_small

BLOCKS = re.findall(r"```(?:python|yaml)\n(.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL)


def names_in(file):
    (block,) = [each for each in BLOCKS if each.partition("\n")[0].endswith(file)]
    exec(block, names := {"__name__": __name__})
    return names


def test_the_plugins_are_those_of_the_worked_example():
    folder = DOCS.parent / "experiments/plugins"
    example = (folder / "my_classes.py").read_text() + (folder / "classes.yaml").read_text()
    assert [block in example for block in BLOCKS if not block.startswith("#")] == [True] * 4


def test_the_metric_is_registered_by_its_import():
    metric = Family(Metric, names_in("max_error.py")).members["max_error"]()
    truth, answers = np.random.default_rng(0).normal(size=(2, 9))
    assert metric.measure(Predictions(truth, answers, np.empty((9, 0)))) == pytest.approx(max_error(truth, answers))


def test_the_attack_runs(tmp_path, monkeypatch):
    monkeypatch.setitem(ATTACKS.members, "reflect", names_in("reflect.py")["Reflect"])

    def weights_under(attack, out):
        settings = {"rounds": 1, "byzantine": [{"clients": 1, "knowledge": "all", "attack": attack}]}
        return run_small(tmp_path / out, settings | {"defence.aggregator": "mean"}).summary["weights_sha256"]

    assert weights_under("reflect", "a") == weights_under({"kind": "ipm", "scale": 1}, "b")
