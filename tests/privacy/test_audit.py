"""`stress --audit` passes a sound site, and catches one that has lost its noise or its clipping."""

import json
import math

import numpy as np
import pytest
import torch

from steadfed._stress.audit import lower_bound
from steadfed_worker.privacy import clipping
from steadfed_worker.privacy.chance import Chance
from support.commands import command
from support.experiments import small, write_yaml

PRIVATE = {
    "rounds": 3,
    "model": {"backbone": "identity", "head": "shrink", "loss": "cross_entropy"},
    "method.batch_size": 1000,
    "privacy": {"epsilon": 1},
}


def audited(folder, status):
    write_yaml(folder / "e.yaml", small(PRIVATE))
    printed = command(folder, "stress", "e.yaml", "--audit", "--trials", 60, "--out", "audit", status=status)
    return printed, json.loads((folder / "audit/audit.json").read_text())


def test_a_sound_site_passes_and_stops_at_its_allowance(tmp_path):
    printed, found = audited(tmp_path, 0)
    assert "within the promised 1" in printed
    assert (found["broken"], found["answers"]) == (False, 3)
    assert found["lower_bound"] < 1 < found["reach"]


@pytest.mark.parametrize(
    "fault",
    [(Chance, "normal", lambda _, count: np.zeros(count)), (clipping, "_factors", lambda n, _: torch.ones(len(n)))],
    ids=["no noise", "no clipping"],
)
def test_a_broken_site_is_caught(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(*fault)
    printed, found = audited(tmp_path, 1)
    assert "above the 1 that sites promise" in printed
    assert found["broken"]


def test_the_bound_holds_with_its_confidence_on_a_mechanism_of_known_epsilon():
    rng, truthful = np.random.default_rng(0), math.e / (1 + math.e)  # randomised response at ε = 1
    bounds = [
        lower_bound(1.0 * (rng.random(500) > truthful), 1.0 * (rng.random(500) < truthful), 0) for _ in range(100)
    ]
    assert np.mean(np.array(bounds) > 1) <= 0.05
    assert np.median(bounds) > 0.7
