"""The coordinator's round logic, fed with replies by hand."""

from collections import Counter

import numpy as np
import pytest

from steadfed import DivergedError
from steadfed._launch.roles import read_federation
from steadfed_core.compressors.masks import mask
from steadfed_core.methods.values import RoundKind
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_server.rounds import cohorts
from steadfed_worker.learning.replica import Replica
from support import formulas
from support.driver import CPU, Driver, rows
from support.experiments import server_file

MARINA = {"kind": "marina", "lr": 0.1, "p": 1e-9, "clip": 0.5}


def clipped(vectors, radius):
    return np.array([formulas.clip(v, radius) for v in vectors])


def test_momentum_steps_along_the_aggregate(tmp_path):
    driver = Driver(tmp_path)
    start = driver.x
    assert driver.round(rows(0))["kind"] == "momentum"
    np.testing.assert_allclose(driver.x, start - 0.1 * np.median(rows(0), axis=0), atol=1e-6)


def test_clipped_momentum_opens_unclipped_and_then_clips_around_g(tmp_path):
    driver = Driver(tmp_path, {"method.clip": 0.5})
    assert driver.round(rows(0))["kind"] == "opening"
    g = np.median(rows(0), axis=0)
    sent = np.vstack([rows(1, 4), g])
    record = driver.round(sent)
    np.testing.assert_allclose(driver.g, g + np.median(clipped(sent - g, 0.5 * np.linalg.norm(g)), axis=0), atol=1e-6)
    assert record["clipped"] == list("abcd")


@pytest.mark.parametrize("plus", [False, True])
def test_marina_adds_clipped_differences(tmp_path, plus):
    driver = Driver(tmp_path, {"method": MARINA | {"plus": plus}})
    driver.round(rows(0))
    g = np.median(rows(0), axis=0)
    assert driver.round(rows(1))["kind"] == "difference"
    combine = np.mean if plus else np.median
    np.testing.assert_allclose(driver.g, g + combine(clipped(rows(1), 0.5 * np.linalg.norm(g)), axis=0), atol=1e-6)


@pytest.mark.parametrize(("cap", "growth"), [(True, 1 + 0.5 * 6), (False, 1.5**6)])
def test_the_cap_stops_bad_cohorts_from_inflating_the_radius(tmp_path, cap, growth):
    driver = Driver(tmp_path, {"method": MARINA | {"cap_radius": cap}})
    driver.round(np.ones((5, 4)))
    for _ in range(6):
        driver.round(np.full((5, 4), 3e38))
    np.testing.assert_allclose(driver.g, growth, rtol=1e-5)


def test_the_radius_follows_g_below_the_cap_and_each_full_round_renews_the_cap(tmp_path):
    driver = Driver(tmp_path, {"method": MARINA | {"p": 0.3}})
    kinds, cap = Counter(), None
    for seed in range(30):
        before, full = np.linalg.norm(driver.g), driver.exchange.kind != pb.DIFFERENCE
        record = driver.round(rows(seed, scale=1 + seed))
        if full:
            cap = np.linalg.norm(driver.g)
            assert not record["clipped"]
        else:
            assert record["radius"] == pytest.approx(0.5 * min(before, cap), rel=1e-5)
        kinds["full" if full else "capped" if before > cap else "below"] += 1
    assert min(kinds[kind] for kind in ("full", "capped", "below")) > 1


def test_clipped_marina_equalizes_full_rounds_before_nnm(tmp_path):
    driver = Driver(tmp_path, {"method": MARINA, "defence.pre": ["nnm"]})
    driver.round(rows(0))
    np.testing.assert_allclose(driver.g, np.median(formulas.nnm(formulas.equalize(rows(0), 1), 1), axis=0), atol=1e-6)


def test_centered_clipping_starts_from_the_last_aggregate(tmp_path):
    driver, g = Driver(tmp_path, {"defence.aggregator": "centered_clip"}), None
    for seed in range(2):
        driver.round(3 + rows(seed))
        np.testing.assert_allclose(driver.g, g := formulas.centered_clip(3 + rows(seed), 1, start=g), atol=1e-5)


def test_over_the_roster_everyones_last_reply_is_clipped_afresh_in_each_round(tmp_path):
    driver = Driver(tmp_path, {"method.clip": 0.5, "cohort.size": 2, "defence": {"over": "roster", "full_f": 1}})
    driver.round(last := 1 + rows(0))
    for seed in range(1, 4):
        g, sent = driver.g, 1 + rows(seed, 2)
        last[["abcde".index(name) for name in driver.exchange.cohort]] = sent
        driver.round(sent)
        moves = np.sort(clipped(last - g, 0.5 * np.linalg.norm(g)), axis=0)
        np.testing.assert_allclose(driver.g, g + moves[1:4].mean(0), atol=1e-5)


def test_compressed_momentum_clips_at_the_recent_median_norm_and_moves_only_the_mask(tmp_path):
    compression = {"kind": "randk", "ratio": 0.5, "shared_mask": True}
    driver = Driver(tmp_path, {"method.clip": 0.3, "compression": compression})
    driver.round(rows(0))
    history = [np.median(np.linalg.norm(rows(0), axis=1)) * 2**0.5]
    for seed in range(1, 13):
        sent, expected = rows(seed, d=2, scale=1e6 if seed == 5 else seed), driver.x
        radius = 0.3 * sorted(history[-9:])[(len(history[-9:]) - 1) // 2]
        expected[mask(driver.exchange.task("a").head.mask_seed, 4, 2)] -= 0.1 * np.median(clipped(sent, radius), axis=0)
        assert driver.round(sent)["radius"] == pytest.approx(radius)
        np.testing.assert_allclose(driver.x, expected, atol=1e-6)
        history.append(np.median(np.linalg.norm(sent, axis=1)))


def test_bad_replies_are_recorded_and_the_round_goes_on(tmp_path):
    driver = Driver(tmp_path, {"cohort.quorum": 3}, "abcdefghi")
    driver.round(rows(0, 9))
    driver.send("d", [0, np.nan, 0, 0])
    driver.send("d", np.zeros(4))
    driver.send("e", [0, 0, 0, -np.inf])
    driver.send("f", np.zeros(5))
    driver.send("g", np.zeros(4), round=1)
    driver.send("h", np.zeros(4), round=3)
    driver.send("a", rows(1)[0])
    record = driver.round([np.full(4, 9.0), *rows(1)[1:3]])
    reasons = {"d": "not_finite", "e": "not_finite", "f": "wrong_length", "g": "late", "h": "unsolicited"}
    assert record["rejected"] == {"a": "repeated", **reasons}
    assert record["missing"] == list("ghi")
    np.testing.assert_allclose(driver.g, np.median(rows(1)[:3], axis=0))
    assert [driver.exchange.task(name).head.last_accepted for name in "ad"] == [2, 1]


def test_silence_is_padded_with_zeros_only_as_far_as_the_rule_needs(tmp_path):
    driver = Driver(tmp_path, {"defence.f": 2}, "abcdefg")
    driver.round(np.outer([1, 2, 3, 4], np.ones(4)))
    np.testing.assert_allclose(driver.g, np.median([0, 1, 2, 3, 4]))


def test_below_the_quorum_only_the_round_counter_moves(tmp_path):
    driver = Driver(tmp_path)
    start = driver.x
    assert driver.round(rows(0, 2))["failed"]
    np.testing.assert_array_equal(driver.x, start)
    assert (driver.exchange.round, driver.exchange.task("a").head.last_accepted) == (2, 0)


@pytest.mark.parametrize("clip", [None, 1.0])
@pytest.mark.parametrize("rule", [rule for rule in formulas.RULES if rule != "mean"])
def test_a_huge_reply_moves_no_robust_rule(tmp_path, rule, clip):
    driver = Driver(tmp_path, {"defence.aggregator": rule, "method.clip": clip})
    for seed in range(3):
        assert not driver.round([np.full(4, 1e38), *(1 + rows(seed, 4, scale=0.01))])["rejected"]
        np.testing.assert_allclose(driver.g, 1, atol=0.5)


def test_a_huge_reply_makes_the_mean_diverge(tmp_path):
    with pytest.raises(DivergedError, match="diverged in round 1"):
        Driver(tmp_path, {"defence.aggregator": "mean"}).round([np.full(4, 1e38), *rows(0, 4)])


def test_nan_from_one_cohort_fails_a_round_but_from_most_of_the_roster_ends_the_run(tmp_path):
    driver = Driver(tmp_path, {"cohort.size": 3}, "abcdefg")
    assert driver.round(np.full((3, 4), np.nan))["failed"]
    with pytest.raises(DivergedError, match="not finite"):
        [driver.round(np.full((3, 4), np.nan)) for _ in range(10)]


@pytest.mark.parametrize("method", [{"kind": "momentum", "lr": 0.1, "clip": 1}, MARINA | {"p": 0.1}])
def test_clients_catch_up_exactly_and_recover_from_a_wrong_copy(tmp_path, method):
    compression = {"kind": "randk", "ratio": 0.05, "shared_mask": True}
    settings = {"schema.shape": [400], "method": method, "cohort.size": 3, "compression": compression}
    driver = Driver(tmp_path, settings, "abcdefghij")
    replicas = {name: Replica(driver.coordinator.plan, 400, CPU) for name in "abcdefghij"}
    ways = Counter()
    for number in range(60):
        exchange = driver.exchange
        for name in exchange.cohort:
            task = exchange.task(name)
            ways["whole" if task.head.model.vectors else "changes"] += 1
            if number % 10 == 9 and not task.head.model.vectors:
                task.head.model.checksum ^= 1
                assert replicas[name].update(task) is None
                request = pb.Reply(round=exchange.round, kind=exchange.kind, resend=True)
                assert exchange.grant_resend(name, request)
                assert not exchange.grant_resend(name, request)
                task = exchange.task(name)
                ways["resent"] += 1
            for _ in range(2):
                np.testing.assert_array_equal(replicas[name].update(task).x, driver.x)
        driver.round(rows(number, 10, exchange.reply_size // 4))
    assert ways["changes"] > ways["whole"]
    assert ways["resent"]


def test_cohorts_are_uniform_within_their_groups(tmp_path):
    settings = {"roster": {"near": list("abcdef"), "far": list("xyz")}, "cohort.groups": {"near": 2, "far": 2}}
    federation = read_federation(server_file(tmp_path / "s.yaml", "", settings), {})
    draws = [cohorts.sample(federation, RoundKind.MOMENTUM, np.random.default_rng(seed)) for seed in range(3000)]
    assert all(len(set(draw) & set("xyz")) == 2 and len(set(draw)) == 4 for draw in draws)
    for name, count in Counter(name for draw in draws for name in draw).items():
        assert count == pytest.approx(2000 if name in "xyz" else 1000, abs=110)
    assert cohorts.sample(federation, RoundKind.FULL, np.random.default_rng(0)) == list("abcdefxyz")


def test_in_a_thin_round_one_liar_does_not_set_the_radius(tmp_path):
    settings = {"method.clip": 1, "compression": {"kind": "quantize", "bits": 8}}
    driver = Driver(tmp_path, settings, "abc")
    assert driver.round([np.ones(4), np.full(4, 1e12)])["missing"] == ["c"]
    federation, state = driver.coordinator.federation, driver.coordinator.progress.state
    assert federation.method.radius(state, federation.compression) == pytest.approx(2, rel=0.01)
