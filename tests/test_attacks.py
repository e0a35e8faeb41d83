import numpy as np
import pytest
import torch

from steadfed._run import load_setup
from steadfed_byzantine.attacker import Attacker
from steadfed_byzantine.attacks import alie_quantile
from steadfed_byzantine.settings import Strategy
from steadfed_core.vectors import to_bytes
from steadfed_core.wire import federation_pb2 as pb
from steadfed_core.wire.framing import Task
from steadfed_worker.client import Client
from steadfed_worker.tap import Note
from steadfed_worker.workshop import Workshop
from support.experiments import small

MARINA = {"method": {"kind": "marina", "lr": 0.2, "p": 0.5}}


class Scene:
    """One attacker in a cohort of five, a step away from the start."""

    def __init__(self, folder, attack, knowledge="all", overrides=None, kind=pb.MOMENTUM):
        setup = load_setup(small({"model.head": "shared", "data.standardize": False, **(overrides or {})}), {})
        self.workshop = Workshop(setup.federation.plan("run"), torch.device("cpu"))
        self.site = setup.write_sites(folder, folder)[0]
        self.start = self.workshop.network.x.clone()
        self.attacker = Attacker(self.site, Strategy(attack=attack, knowledge=knowledge), self.workshop)
        vectors = [self.start + 0.01, *([torch.full_like(self.start, 0.5)] if kind == pb.DIFFERENCE else [])]
        head = pb.Task(round=1, kind=kind, cohort_size=5, model=pb.Model(vectors=len(vectors)))
        self.task = Task(head, [to_bytes(vector) for vector in vectors])
        self.update = self.attacker.client.work(self.task)
        self.own = self.update.vector.numpy()
        self.others = np.random.default_rng(0).normal(size=(4, len(self.own))).astype(np.float32)

    def forge(self, accomplices=1):
        notes = [Note(1, f"other-{i}", i < accomplices, row.tobytes()) for i, row in enumerate(self.others)]
        reply = self.attacker.forge(self.update, [*reversed(notes), self.attacker.note(self.update)])
        return np.frombuffer(reply.payload, "<f4")


@pytest.mark.parametrize(
    ("attack", "formula"),
    [
        ({"kind": "alie", "z": -1.2}, lambda h: h.mean(0) - 1.2 * h.std(0)),
        ({"kind": "ipm", "scale": 7}, lambda h: -7 * h.mean(0)),
        ("mimic", lambda h: h[0]),
    ],
)
@pytest.mark.parametrize("knowledge", ["all", "colluders"])
def test_attacks_use_the_vectors_that_they_may_know(tmp_path, attack, formula, knowledge):
    scene = Scene(tmp_path, attack, knowledge)
    known = scene.others[1:] if knowledge == "all" else np.vstack([scene.own, scene.others[0]])
    np.testing.assert_allclose(scene.forge(), formula(known), atol=1e-5)


def test_with_nobody_honest_it_falls_back_to_the_colluders(tmp_path):
    scene = Scene(tmp_path, "ipm")
    np.testing.assert_allclose(scene.forge(4), -2 * np.vstack([scene.own, scene.others]).mean(0), atol=1e-5)


@pytest.mark.parametrize(("attack", "factor"), [("ipm", -2), ("sign_flip", -1)])
def test_own_knowledge_ignores_the_others(tmp_path, attack, factor):
    scene = Scene(tmp_path, attack, "own")
    np.testing.assert_allclose(scene.forge(), factor * scene.own)


def test_a_lone_alie_estimates_a_deviation_from_its_own_batches(tmp_path):
    scene = Scene(tmp_path, {"kind": "alie", "z": 50}, "own")
    assert (scene.forge() - scene.own).mean() > np.abs(scene.own).mean()


def test_label_flip_is_the_honest_computation_on_flipped_labels(tmp_path):
    scene = Scene(tmp_path, "label_flip")
    honest = Client(scene.site, scene.workshop)
    assert not np.allclose(scene.forge(), honest.work(scene.task).vector)
    honest.objective.train.y.copy_(9 - honest.objective.train.y)
    np.testing.assert_array_equal(scene.forge(), honest.work(scene.task).vector)


@pytest.mark.parametrize(("overrides", "kind"), [({}, pb.MOMENTUM), (MARINA, pb.FULL), (MARINA, pb.DIFFERENCE)])
def test_shift_back_waits_for_a_majority_and_then_returns_to_the_start(tmp_path, overrides, kind):
    scene = Scene(tmp_path, "shift_back", overrides=overrides, kind=kind)
    np.testing.assert_array_equal(scene.forge(1), scene.own)
    g = scene.forge(2) + (0.5 if kind == pb.DIFFERENCE else 0)
    np.testing.assert_allclose(scene.update.point.x.numpy() - 0.2 * g, scene.start, atol=1e-6)


def test_a_forged_vector_stays_finite(tmp_path):
    assert np.isfinite(Scene(tmp_path, {"kind": "ipm", "scale": 1e300}).forge()).all()


@pytest.mark.parametrize(
    ("n", "f", "z"), [(20, 5, 0.253), (55, 5, 0.100), (4, 1, -0.431), (4, 3, 2.326), (4, 4, 2.326)]
)
def test_the_original_alie_quantile(n, f, z):
    assert alie_quantile(n, f) == pytest.approx(z, abs=1e-3)
