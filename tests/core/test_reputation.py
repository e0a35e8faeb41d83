"""The reputation's arithmetic, and whom it bars, on vectors drawn here."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine

from steadfed_core.methods.values import State
from steadfed_core.reputation import Reputation
from steadfed_core.reputation.agreement import WITNESSES
from steadfed_core.reputation.camps import judge

D = 400
COMMON, PUSH, OTHER = np.linalg.qr(np.random.default_rng(0).normal(size=(D, 3)))[0].T


def noise(rng):
    return rng.normal(size=D) / D**0.5


def honest(rng, _round=0):
    return 0.4 * COMMON + noise(rng)


def play(members, rounds=150, cohort=10, reputation=None, seed=0, covered=0):
    """`members` are functions of a generator and the round. Returns the reputation, and the barred of each round."""
    rng, barred = np.random.default_rng(seed), []
    reputation = reputation or Reputation.new(list(rng.permutation(list(members))))
    for number in range(rounds):
        names = list(rng.choice(list(members), cohort, replace=False))
        rows = torch.tensor(np.array([members[name](rng, number) for name in names]), dtype=torch.float32)
        reputation = reputation.after_round(names, rows, full=False, rng=rng, covered=covered)
        barred.append(set(reputation.barred))
    return reputation, barred


def roster(honest_count=30, **camps):
    """Each camp is a count and a function, and its members' names start with its own."""
    members = {f"h{n}": honest for n in range(honest_count)}
    return members | {f"{name}{n}": reply for name, (count, reply) in camps.items() for n in range(count)}


def liars(members):
    return {name for name in members if not name.startswith("h")}


def test_agreement_is_the_decayed_sum_of_cosines():
    rng, names = np.random.default_rng(1), list("abcdef")
    reputation, sums, counts = Reputation.new(names), np.zeros((6, 6)), np.zeros((6, 6))
    for _ in range(8):
        cohort, rows = rng.choice(6, 4, replace=False), rng.normal(size=(4, D)) + 0.3
        reputation = reputation.after_round([names[i] for i in cohort], torch.tensor(rows), full=False, rng=rng)
        sums, counts = sums * (1 - 4 / 6 / 30), counts * (1 - 4 / 6 / 30)
        for i, u in zip(cohort, rows, strict=True):
            for j, v in zip(cohort, rows, strict=True):
                sums[i, j] += (1 - cosine(u, v)) * (i != j)
                counts[i, j] += i != j
    np.testing.assert_allclose(reputation.memories["long"].sums, sums, atol=1e-5)
    np.testing.assert_allclose(reputation.memories["long"].counts, counts, atol=1e-5)


def test_the_pull_is_the_variance_that_a_camp_adds_to_the_mean_directions():
    members = roster(x=(15, lambda rng, _: PUSH + noise(rng)))
    rng = np.random.default_rng(2)
    drawn = np.array([[members[name](rng, 0) for _ in range(3000)] for name in ("h0", "x0")])
    means = (drawn / np.linalg.norm(drawn, axis=2, keepdims=True)).mean(axis=1)
    expected = np.repeat(means, [30, 15], axis=0).var(axis=0).sum()
    assert judge(play(members)[0].memories["long"]).pull == pytest.approx(expected, rel=0.05)


CAMPS = {
    "opposed": {"x": (20, lambda rng, _: -honest(rng))},
    "sideways": {"x": (20, lambda rng, _: honest(rng) + 1.5 * PUSH)},
    "behind noise": {"x": (20, lambda rng, _: noise(rng) - 0.25 * COMMON)},
    "two camps": {"x": (10, lambda _rng, _: PUSH), "y": (10, lambda _rng, _: OTHER)},
    "on and off": {"x": (20, lambda rng, number: -COMMON if number % 2 else honest(rng))},
    "next to nothing": {"x": (20, lambda rng, _: 1e-3 * honest(rng))},
    "alone": {"x": (1, lambda _rng, _: -COMMON)},
}


@pytest.mark.parametrize("camps", CAMPS)
def test_camps_are_barred_and_nobody_else(camps):
    members = roster(**CAMPS[camps])
    assert play(members)[1][-1] == liars(members)


@pytest.mark.parametrize(
    "unusual",
    [
        honest,
        lambda rng, _: 0.3 * COMMON + 0.4 * PUSH + noise(rng),  # other patients
        lambda rng, _: 5 * honest(rng),  # another scale
        lambda rng, _: 0.4 * COMMON + 3 * noise(rng),  # few rows
    ],
)
def test_a_minority_that_only_differs_is_never_barred(unusual):
    assert not set().union(*play(roster(32, m=(8, unusual)))[1])


@pytest.mark.parametrize(
    ("reply", "covered", "is_barred"),
    [
        (lambda rng, _: PUSH - 0.5 * COMMON + noise(rng), 6, False),  # as other patients pull, near the optimum
        (lambda rng, _: PUSH - 0.5 * COMMON + noise(rng), 5, True),
        (lambda _rng, _: PUSH, 6, True),
    ],
)
def test_a_camp_that_the_rule_covers_is_left_to_it_unless_blatant(reply, covered, is_barred):
    members = roster(18, x=(6, reply))
    assert set().union(*play(members, 20, cohort=24, covered=covered)[1]) == (liars(members) if is_barred else set())


def test_liars_who_agree_with_nobody_cannot_make_a_camp_of_the_honest_majority():
    members = roster(24, x=(16, lambda rng, _: noise(rng) - 0.2 * COMMON))
    members |= dict.fromkeys(members.keys() - liars(members), lambda rng, _: COMMON + noise(rng))
    for seed in range(3):
        assert set().union(*play(members, seed=seed)[1]) == liars(members)


def test_a_sleeper_is_caught_soon_after_it_wakes_and_returns_once_it_stops():
    members = roster(x=(20, lambda rng, number: -COMMON if 60 <= number < 100 else honest(rng)))
    _, barred = play(members, 550)
    assert not barred[59]
    assert barred[95] == liars(members)
    assert not barred[-1]


def test_half_of_the_roster_is_never_barred():
    members = roster(10, x=(10, lambda _rng, _: PUSH), y=(10, lambda _rng, _: OTHER), z=(10, lambda _rng, _: -PUSH))
    assert max(map(len, play(members)[1])) < 20


def test_members_keep_their_record_when_the_roster_grows():
    members = roster(x=(15, lambda rng, _: -honest(rng)))
    reputation, _ = play(members)
    members = {"h-new": honest, **members, "x-new": members["x0"]}
    _, barred = play(members, 40, reputation=reputation.for_roster(list(members)), seed=1)
    assert all(each >= liars(members) - {"x-new"} for each in barred)
    assert barred[-1] == liars(members)


def test_a_large_roster_is_judged_by_its_witnesses_in_linear_memory():
    members = roster(600, x=(400, lambda rng, _: -honest(rng)))
    reputation, barred = play(members, 60, cohort=200)
    assert barred[-1] == liars(members)
    assert reputation.memories["long"].sums.shape == (1000, WITNESSES)


def test_a_cohort_of_liars_does_not_set_the_typical_length():
    members = roster(x=(20, lambda rng, _: 1e6 * honest(rng)))
    reputation, _ = play(members, 60)
    only_liars = {name: members[name] for name in sorted(liars(members))}
    assert play(only_liars, 20, reputation=reputation)[0].typical_length < 1.3


def test_a_stored_reputation_goes_on_as_it_would_have():
    members = roster(x=(20, lambda rng, _: -honest(rng)))
    reputation, _ = play(members, 50)
    restored = Reputation.found_in(reputation.kept_in(State(torch.zeros(1), torch.zeros(1))))
    (first, barred), (second, again) = (play(members, 10, reputation=each) for each in (reputation, restored))
    assert barred == again
    assert np.array_equal(first.memories["short"].sums, second.memories["short"].sums)


@pytest.mark.parametrize("value", [0.0, 1e-44, 3e38])
def test_extreme_replies_leave_the_tables_finite(value):
    members = roster(x=(20, lambda _rng, _: np.full(D, value)))
    reputation, barred = play(members, 90)
    assert all(np.isfinite(memory.sums).all() for memory in reputation.memories.values())
    assert barred[-1] <= liars(members)
