import json
import logging
from fractions import Fraction
from itertools import combinations, product
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfed import InputError
from steadfed._experiment import odds as _odds
from support.commands import command
from support.experiments import run_small, server_file


def exact(clients, byzantine, cohort, f):
    bad = sum(comb(byzantine, k) * comb(clients - byzantine, cohort - k) for k in range(f + 1, cohort + 1))
    return Fraction(bad, comb(clients, cohort))


def test_the_command_gives_the_papers_example(tmp_path):
    arguments = ("plan", "--clients", 20, "--byzantine", 5, "--cohort", 4, "--f", 2, "--rounds", 100)
    found = json.loads(command(tmp_path, *arguments, "--json"))
    assert found["per_round"] == pytest.approx(155 / 4845, rel=1e-12)
    assert found["over_run"] == pytest.approx(1 - (1 - 155 / 4845) ** 100)
    assert (found["smallest_safe_cohort"], found["smallest_safe_f"], found["safe"]) == (11, 5, False)
    assert "--set cohort.size=11 --set defence.f=5" in command(tmp_path, *arguments)


@given(data=st.data(), clients=st.integers(1, 120), rounds=st.sampled_from([1, 50, 10**4]))
def test_chances_and_the_smallest_safe_cohort_match_exact_counting(data, clients, rounds):
    byzantine, cohort = data.draw(st.integers(0, clients * 2 // 3)), data.draw(st.integers(1, clients))
    f = data.draw(st.integers(0, cohort))
    found = _odds.plan(clients, byzantine, cohort, f, rounds, 0.0123)
    assert found["per_round"] == pytest.approx(float(exact(clients, byzantine, cohort, f)), rel=1e-9, abs=0)

    def safe(size, tolerated):
        return 1 - (1 - float(exact(clients, byzantine, size, tolerated))) ** rounds <= 0.0123

    sizes = (size for size in range(1, clients + 1) if 2 * byzantine < clients and safe(size, (size - 1) // 2))
    assert found["smallest_safe_cohort"] == next(sizes, None)
    assert all("method.clip" in each or safe(each["cohort.size"], each["defence.f"]) for each in found["settings"])


def test_groups_are_counted_together():
    cohorts = list(product(combinations([1, 1, 0, 0, 0], 3), combinations([1, 1, 1, 0], 2)))
    expected = sum(sum(a) + sum(b) > 2 for a, b in cohorts) / len(cohorts)
    assert _odds.per_round([(5, 2, 3), (4, 3, 2)], 2) == pytest.approx(expected)


@pytest.mark.parametrize(("byzantine", "cohort", "risk"), [(21, 4, 0.1), (5, 21, 0.1), (5, 4, 1), (5, 4, float("nan"))])
def test_impossible_numbers_are_refused(byzantine, cohort, risk):
    with pytest.raises(InputError, match=r"--\w+ is .*, but"):
        _odds.plan(20, byzantine, cohort, 1, 10, risk)


@pytest.mark.parametrize(
    ("overrides", "warns"),
    [
        ({}, True),
        ({"method.clip": 1}, False),
        ({"defence.over": "roster"}, False),
        ({"cohort.size": 5, "defence.f": 2}, False),
        ({"byzantine": []}, False),
        ({"cohort": {"groups": {"default": 2, "guests": 1}}, "byzantine.0.group": "guests"}, False),
    ],
    ids=str,
)
def test_run_warns_only_if_an_unclipped_cohort_is_likely_to_exceed_f(tmp_path, caplog, overrides, warns):
    with caplog.at_level(logging.WARNING, "steadfed"):
        run_small(tmp_path, {"cohort.size": 3, "byzantine": [{"clients": 2, "attack": "mimic"}]} | overrides)
    assert ("in 14.3% of rounds" in caplog.text, "steadfed plan" in caplog.text) == (warns, warns)


def test_a_coordinator_warns_from_its_own_settings(tmp_path, roles):
    server = roles.server(server_file(tmp_path / "s.yaml", "abcdefghij", {"cohort.size": 3}))
    assert server.event("exposed")["per_round"] == pytest.approx(float(exact(10, 2, 3, 1)))
