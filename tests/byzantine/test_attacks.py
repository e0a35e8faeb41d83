import numpy as np
import pytest
import torch
from scipy import stats

from steadfed import InputError
from steadfed._run import load_setup
from steadfed._stress.grid import DEFAULT_ATTACKS
from steadfed_byzantine.attacker import Attacker
from steadfed_byzantine.attacks.forgeries.alie import alie_quantile
from steadfed_byzantine.collusion.coalition import Coalition
from steadfed_byzantine.collusion.observations import Observations
from steadfed_byzantine.collusion.view import RoundView
from steadfed_byzantine.strategy import Strategy
from steadfed_core.methods import Marina, Momentum
from steadfed_core.vectors import to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_server.rounds import advance
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.transport.tap import Note
from support import formulas
from support.experiments import rounds, run_small, small, weights

MARINA = {"method": {"kind": "marina", "lr": 0.2, "p": 0.5}}


class Scene:
    """One attacker in a cohort of five, a step away from the start."""

    def __init__(self, folder, attack, knowledge="all", overrides=None, kind=pb.MOMENTUM):
        setup = load_setup(small({"model.head": "shared", "data.standardize": False, **(overrides or {})}), {})
        self.resources = SharedResources(setup.federation.plan("run"), torch.device("cpu"))
        self.site = setup.write_sites(folder, folder)[0]
        self.start = self.resources.shared.x.clone()
        coalition = Coalition({self.site.name: Strategy(attack=attack, knowledge=knowledge)}, setup.federation)
        self.attacker = Attacker(self.site, self.resources, coalition)
        vectors = [self.start + 0.01, *([torch.full_like(self.start, 0.5)] if kind == pb.DIFFERENCE else [])]
        head = pb.Task(round=1, kind=kind, cohort_size=5, model=pb.Model(version=1, vectors=len(vectors)))
        self.task = Task(head, [to_bytes(vector) for vector in vectors])
        self.update = self.attacker.client.work(self.task)
        self.own = self.update.vector.numpy()
        self.others = np.random.default_rng(0).normal(size=(4, len(self.own))).astype(np.float32)
        self.observations = Observations(warmup=1)

    def forge(self, accomplices=1):
        notes = [Note(1, f"other-{i}", i < accomplices, row.tobytes()) for i, row in enumerate(self.others)]
        for note in [*reversed(notes), self.attacker.note(self.update)]:
            self.observations.post(note)
        return np.frombuffer(self.attacker.forge(self.update, self.observations).payload, "<f4")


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


@pytest.mark.parametrize(("attack", "factor"), [("ipm", -2), ("sign_flip", -1), ("scaling", 10)])
def test_own_knowledge_ignores_the_others(tmp_path, attack, factor):
    scene = Scene(tmp_path, attack, "own")
    np.testing.assert_allclose(scene.forge(), factor * scene.own, rtol=1e-6)


def test_a_lone_alie_estimates_a_deviation_from_its_own_batches(tmp_path):
    scene = Scene(tmp_path, {"kind": "alie", "z": 50}, "own")
    assert (scene.forge() - scene.own).mean() > np.abs(scene.own).mean()


def test_label_flip_is_the_honest_computation_on_flipped_labels(tmp_path):
    scene = Scene(tmp_path, "label_flip")
    honest = Client(scene.site, scene.resources)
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


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_noise_is_gaussian_and_scaled_to_its_own_vector(tmp_path):
    scene = Scene(tmp_path, {"kind": "noise", "scale": 3})
    draws = scene.forge() / (3 * np.sqrt(np.mean(scene.own**2)))
    assert stats.kstest(draws, "norm").pvalue > 0.01


@pytest.mark.parametrize(("kind", "total"), [("min_max", np.max), ("min_sum", np.sum)])
@pytest.mark.parametrize(
    ("direction", "p"),
    [("deviation", lambda h: h.std(0)), ("unit", lambda h: h.mean(0)), ("sign", lambda h: np.sign(h.mean(0)))],
)
def test_min_max_and_min_sum_go_as_far_as_their_bound_allows(tmp_path, kind, total, direction, p):
    scene = Scene(tmp_path, {"kind": kind, "direction": direction})
    forged, honest = scene.forge(0), scene.others.astype(float)
    assert cosine(honest.mean(0) - forged, p(honest)) == pytest.approx(1)
    bound = total(formulas.distances(honest) ** 2, axis=1).max()
    assert total(((honest - forged) ** 2).sum(1)) == pytest.approx(bound, rel=1e-5)


def test_fang_trim_lies_just_outside_the_honest_range_against_the_mean(tmp_path):
    scene = Scene(tmp_path, "fang_trim")
    forged, side = scene.forge(0), np.sign(scene.others.mean(0))
    edge = np.where(side > 0, scene.others.min(0), scene.others.max(0))
    assert ((forged - edge) * side <= 0).all()
    assert pytest.approx(((forged / edge).min(), (forged / edge).max()), abs=0.05) == (0.5, 2)


def test_fang_krum_is_the_first_halving_that_krum_picks(tmp_path):
    scene = Scene(tmp_path, "fang_krum")
    forged, honest = scene.forge(), scene.others[1:]
    assert cosine(forged, -np.sign(honest.mean(0))) == pytest.approx(1)
    picked = [formulas.krum_order(np.vstack([honest, k * forged, k * forged]), 1)[0] >= 3 for k in (1, 2)]
    assert picked == [True, False]


def test_mimic_search_keeps_to_the_outlier_of_the_warm_up_while_it_is_sampled(tmp_path):
    scene = Scene(tmp_path, "mimic_search")
    for i, position in enumerate([0, 1, 9, 4]):
        scene.observations.post(Note(0, f"other-{i}", False, np.full_like(scene.own, position).tobytes()))
    scene.others[0] *= 50  # today's outlier
    np.testing.assert_array_equal(scene.forge(0), scene.others[2])


def test_rop_steps_by_the_radius_at_right_angles_to_g(tmp_path):
    scene = Scene(tmp_path, "rop", overrides=MARINA | {"method.clip": 0.1}, kind=pb.DIFFERENCE)
    forged, g = scene.forge(0), np.full(len(scene.own), 0.5)
    assert np.linalg.norm(forged) == pytest.approx(0.1 * np.linalg.norm(g))
    assert cosine(forged, 0.9 * g + 0.1 * scene.others.mean(0)) == pytest.approx(0, abs=1e-5)
    assert forged.sum() < 0


@pytest.mark.parametrize("rule", ["trimmed_mean", "krum", "multi_krum", "caf"])
@pytest.mark.parametrize("kind", ["adaptive_alie", "adaptive_ipm"])
@pytest.mark.parametrize("clip", [None, 1.5])
def test_adaptive_attacks_do_as_much_harm_as_a_fine_grid_finds(tmp_path, rule, kind, clip):
    overrides = MARINA | {"method.clip": clip, "defence": {"f": 2, "aggregator": rule}}
    scene = Scene(tmp_path, kind, overrides=overrides, kind=pb.DIFFERENCE)
    radius = clip * 0.5 * len(scene.own) ** 0.5 if clip else np.inf
    honest = np.array([formulas.clip(row, radius) for row in scene.others[1:].astype(float)])
    mean = honest.mean(0)

    def harm(forged):
        return np.linalg.norm(formulas.RULES[rule](np.vstack([honest, *[formulas.clip(forged, radius)] * 2]), 2) - mean)

    strengths = np.outer([-1, 1], np.geomspace(0.1, 100, 80)).ravel()
    best = max(harm(mean + s * honest.std(0) if kind == "adaptive_alie" else -s * mean) for s in strengths)
    assert harm(scene.forge()) >= 0.9 * best


@pytest.mark.parametrize(
    "overrides",
    [
        {"defence.aggregator": "centered_clip"},
        {"defence.aggregator": "centered_clip", "method.clip": 1, "defence.pre": ["arc"]},
        {"defence.pre": ["bucketing"], "method.clip": 1, "compression": {"kind": "quantize", "bits": 8}},
        {
            "defence.pre": ["nnm"],
            "method.clip": 0.3,
            "compression": {"kind": "randk", "ratio": 0.2, "shared_mask": True},
        },
    ],
)
def test_a_search_on_one_gram_matrix_finds_the_harm_that_the_method_itself_would(tmp_path, monkeypatch, overrides):
    along, pairs = RoundView.harm_along, []

    def compared(now, start, direction):
        harm = along(now, start, direction)
        pairs.extend((harm(strength), now.harm(start + strength * direction)) for strength in (-3, 0.25, 32))
        return harm

    monkeypatch.setattr(RoundView, "harm_along", compared)
    attackers = [{"clients": 1, "knowledge": "all", "attack": "adaptive_alie"}]
    run_small(tmp_path, overrides | {"rounds": 3, "byzantine": attackers})
    np.testing.assert_allclose(*zip(*pairs, strict=True), rtol=1e-4)


@pytest.mark.parametrize(
    ("attack", "kind", "accomplices", "acts"),
    [
        ("full_rounds_only", pb.DIFFERENCE, 3, "honest"),
        ("full_rounds_only", pb.FULL, 0, "strikes"),
        ("majority_only", pb.DIFFERENCE, 1, "honest"),
        ("majority_only", pb.DIFFERENCE, 2, "strikes"),
        ("withhold", pb.DIFFERENCE, 0, "withholds"),
        ("withhold", pb.DIFFERENCE, 1, "strikes"),
    ],
)
def test_timed_attacks_wait_for_their_moment(tmp_path, attack, kind, accomplices, acts):
    scene = Scene(tmp_path, {"kind": attack, "strike": "sign_flip"}, overrides=MARINA, kind=kind)
    expected = {"honest": scene.own, "strikes": -scene.own, "withholds": []}[acts]
    np.testing.assert_array_equal(scene.forge(accomplices), expected)


SHARED_MASK = {"compression": {"kind": "randk", "ratio": 0.2, "shared_mask": True}}
METHODS = {"momentum": {}, "sparse momentum": SHARED_MASK, "marina": MARINA | {"method.p": 0.2} | SHARED_MASK}


def attacked(attack, method, knowledge="all", count=2):
    attackers = [{"clients": count, "knowledge": knowledge, "attack": attack}]
    return METHODS[method] | {"method.clip": 0.5, "cohort.size": 4, "defence.full_f": 2, "byzantine": attackers}


@pytest.mark.parametrize("method", METHODS)
def test_inside_radius_finds_the_coordinators_radius_and_is_never_clipped(tmp_path, monkeypatch, method):
    reached, original = [], advance.advance

    def watch(federation, state, replies, *rest):
        length = float((replies.vectors[-1] - (state.g if method == "momentum" else 0)).norm())
        reached.append(((step := original(federation, state, replies, *rest)).radius or 0) / length)
        return step

    monkeypatch.setattr(advance, "advance", watch)
    run_small(tmp_path, attacked("inside_radius", method, count=1) | {"rounds": 50})
    struck = [r for r in rounds(tmp_path)[12:] if r["radius"] and "client-05" in r["cohort"]]
    assert len(struck) > 10
    margins = [reached[r["round"] - 1] for r in struck]
    assert 1 < min(margins) <= max(margins) < (1.3 if method == "sparse momentum" else 1.02)


@pytest.mark.parametrize("method", METHODS)
def test_attackers_follow_a_change_to_the_methods_radius(tmp_path, monkeypatch, method):
    changed = Marina if method == "marina" else Momentum
    radius = changed.radius
    monkeypatch.setattr(changed, "radius", lambda *arguments: radius(*arguments) / 3)
    test_inside_radius_finds_the_coordinators_radius_and_is_never_clipped(tmp_path, monkeypatch, method)


def test_inflate_radius_grows_the_papers_radius_but_not_the_capped_one(tmp_path):
    settings = attacked("inflate_radius", "marina") | {"method.p": 1e-9, "method.lr": 1e-4, "rounds": 40}
    settings |= {"compression": "none", "defence.f": 0}
    growth = {}
    for cap in (True, False):
        records = rounds(run_small(tmp_path / str(cap), settings | {"method.cap_radius": cap}).folder)
        growth[cap] = records[-1]["radius"] / records[1]["radius"]
    assert growth[True] <= 1 < 20 < growth[False]


LEVELS = dict(zip(METHODS, ("own", "colluders", "all"), strict=True))
HARMLESS_ALONE = ("mimic", "mimic_search", "shift_back", "majority_only")  # nobody to copy, or to count


def final_weights(folder, attack, method):
    """Three of eight attack, so some cohorts of three are theirs. Each reply must be valid, unless it is withheld."""
    settings = attacked(attack, method, LEVELS[method], 3) | {
        "cohort.size": 3,
        "defence.full_f": 3,
        "evaluate_every": 6,
    }
    run_small(folder, settings | {"model.head": "shared"})  # a private head would absorb flipped labels
    rejected = {reason for record in rounds(folder) for reason in record["rejected"].values()}
    assert rejected == ({"wrong_length"} if attack == "withhold" else set())
    return weights(folder)["backbone.1.weight"]


@pytest.fixture(scope="module")
def unharmed(tmp_path_factory):
    """The same runs, with attackers that send their honest vectors."""
    honest = {"kind": "scaling", "scale": 1}
    return {method: final_weights(tmp_path_factory.mktemp("run"), honest, method) for method in METHODS}


@pytest.mark.parametrize("attack", DEFAULT_ATTACKS, ids=str)
def test_every_attack_moves_the_model_with_valid_replies_at_every_level_of_knowledge(tmp_path, unharmed, attack):
    for method, level in LEVELS.items():
        moved = np.abs(final_weights(tmp_path / method, attack, method) - unharmed[method]).max() > 1e-4
        assert moved == (level == "all" if attack == "frame" else level != "own" or attack not in HARMLESS_ALONE)


def test_a_backdoor_is_learnt_and_its_success_rate_reported(tmp_path):
    attack = {"kind": "backdoor", "target": 7, "boost": 2}
    settings = {"rounds": 120, "model.head": "shared", "model.loss": "cross_entropy", "defence.f": 0}
    found = run_small(tmp_path, settings | {"byzantine": [{"clients": 2, "attack": attack}]}).summary
    assert found["backdoor"]["target"] == "7"
    assert "Backdoor to class" in (tmp_path / "report.html").read_text()
    assert found["backdoor"]["success_rate"] > 0.8
    assert found["backdoor"]["without_trigger"] < 0.1 < 0.85 < found["metric"]["mean"]


def test_an_attacker_that_has_fallen_rounds_behind_still_answers(tmp_path):
    scene = Scene(tmp_path, "ipm")
    for note in (scene.attacker.note(scene.update), *(Note(n, "other", True, b"") for n in range(2, 7))):
        scene.observations.post(note)
    np.testing.assert_allclose(
        np.frombuffer(scene.attacker.forge(scene.update, scene.observations).payload, "<f4"), -2 * scene.own
    )


def test_a_backdoor_to_no_class_is_refused(tmp_path):
    with pytest.raises(InputError, match="target cat is no class"):
        run_small(tmp_path, {"byzantine": [{"clients": 1, "attack": {"kind": "backdoor", "target": "cat"}}]})
