"""Attackers that put off their honest work send what they would have sent anyway."""

from collections import Counter
from dataclasses import replace

import pytest

from steadfed._experiment.scores import summarise
from steadfed._launch import launch
from steadfed._run import load_setup
from steadfed_byzantine import postponing
from steadfed_server.store.run_folder import RunFolder
from steadfed_worker.learning.client import Client
from support.experiments import small

MASKED = {"rounds": 12, "method.clip": 1, "compression": {"kind": "randk", "ratio": 0.2, "shared_mask": True}}
MARINA = {"method": {"kind": "marina", "lr": 0.1, "p": 0.3, "clip": 0.5}}
OUTNUMBERED = {"cohort.size": 3, "rounds": 20}  # some cohorts hold attackers alone, who then read their own vectors


def attackers(attack, clients=2, knowledge="all"):
    return {"clients": clients, "attack": attack, "knowledge": knowledge}


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Gives the weights, and how many vectors the attackers computed."""
    computed, draw = Counter(), Client.draw

    def counting(self, *arguments):
        computed[self.name] += 1
        return draw(self, *arguments)

    def train(settings, *, resumable):
        computed.clear()
        setup, folder = (
            replace(load_setup(small(MASKED | settings), {}), resumable=resumable),
            tmp_path / f"{resumable}",
        )
        RunFolder.create(folder, setup.federation, setup.coordinator_secret)
        launch("inprocess", setup, folder, "cpu", None)
        return summarise(setup, folder)["weights_sha256"], sum(computed[name] for name in setup.strategies)

    monkeypatch.setattr(Client, "draw", counting)
    return train


@pytest.mark.parametrize("more", [{}, MARINA], ids=["momentum", "marina"])
def test_vectors_that_nobody_reads_are_never_computed(train, more):
    settings = more | {"byzantine": [attackers({"kind": "adaptive_ipm", "search": "coarse"})]}
    weights, computed = train(settings, resumable=True)
    assert computed == 24
    assert train(settings, resumable=False) == (weights, 0)


@pytest.mark.parametrize(
    "settings",
    [
        OUTNUMBERED | {"byzantine": [attackers("alie", 8)]},
        OUTNUMBERED | {"byzantine": [attackers("inside_radius", 8)]},
        {"byzantine": [attackers("ipm", 1), attackers("alie", 1, "colluders")]},
        {"byzantine": [attackers("ipm", 1), attackers("sign_flip", 1)]},
        {"byzantine": [attackers("ipm")], "model.head": "sgd"},
    ],
    ids=["outnumbered", "outnumbered, at the radius", "with colluders", "with own vectors", "a carried head"],
)
def test_vectors_that_are_read_late_are_the_same(train, settings):
    weights, computed = train(settings, resumable=False)
    assert computed > 0
    assert weights == train(settings, resumable=True)[0]


def test_the_work_is_done_once_it_holds_too_much_memory(train, monkeypatch):
    monkeypatch.setattr(postponing, "_MOST_BYTES", 10_000)
    assert train({"byzantine": [attackers("ipm")]}, resumable=False)[1] > 12


def test_an_attacker_that_has_done_no_work_yet_is_not_said_to_have_lost_its_folder(train, caplog):
    assert train({"byzantine": [attackers("ipm")]}, resumable=False)[1] == 0
    assert "took part before" not in caplog.text
