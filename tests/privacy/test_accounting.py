"""The noise keeps within the budget, by Google's dp-accounting and by the Gaussian mechanism's closed form."""

import json
import math
import os
import subprocess

import numpy as np
import pytest
from scipy import stats

from steadfed_worker.privacy.accounting import COUNT_SHARE, spent, terms_for
from steadfed_worker.privacy.chance import Chance
from steadfed_worker.privacy.terms import Release
from support.private_sites import federation

# It needs other versions of our dependencies, so it runs in an environment of its own.
ORACLE = os.environ.get("STEADFED_DP_ACCOUNTING_PYTHON")
ASK = """
import json, sys, dp_accounting as dp
history, delta = json.loads(sys.argv[1])
accountant = dp.pld.PLDAccountant(value_discretization_interval=2e-4)
for multiplier, rate, count in history:
    if count:
        accountant.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(multiplier)), count)
print(accountant.get_epsilon(delta))
"""


def terms(epsilon, rows, batch, rounds, delta=1e-5):
    changes = {"privacy": {"epsilon": epsilon, "delta": delta}, "rounds": rounds, "method.batch_size": batch}
    return terms_for(federation(changes | {"schema.standardize": True, "evaluate_every": 10}).plan(""), rows)


def sides(found):
    rates = dict.fromkeys(Release, 1.0) | {Release.GRADIENT: found.sample_rate}
    entries = [(found.shares[kind].multiplier, rates[kind], found.shares[kind].answers) for kind in Release]
    return entries[:2], entries[2:]


@pytest.mark.skipif(not ORACLE, reason="set STEADFED_DP_ACCOUNTING_PYTHON to a Python that has dp-accounting")
@pytest.mark.parametrize(
    "case", [(3, 3000, 300, 200), (1, 3000, 300, 200), (0.3, 500, 64, 50, 1e-8), (10, 60_000, 256, 3000)], ids=str
)
def test_dp_accounting_finds_the_budget_kept_and_not_wasted(case):
    found, oracle = terms(*case), []
    for side in sides(found):
        asked = subprocess.run([ORACLE, "-c", ASK, json.dumps([side, found.delta])], capture_output=True, check=True)
        oracle.append(float(asked.stdout) + COUNT_SHARE * found.epsilon)
    reported = spent(found, {kind: share.answers for kind, share in found.shares.items()}).epsilon
    assert 0.98 * found.epsilon < min(oracle)
    assert max(oracle) <= reported + 1e-3 * found.epsilon
    assert max(*oracle, reported) <= found.epsilon


@pytest.mark.parametrize("epsilon", [0.05, 1, 100])
def test_unsampled_answers_meet_delta_by_the_closed_form(epsilon):
    found, rest = terms(epsilon, 100, 10_000, 40), epsilon * (1 - COUNT_SHARE)
    for side in sides(found):
        mu = math.sqrt(sum(count / multiplier**2 for multiplier, _, count in side))
        delta = stats.norm.cdf(mu / 2 - rest / mu) - math.exp(rest) * stats.norm.cdf(-mu / 2 - rest / mu)
        assert 0.8e-5 < delta <= 1e-5


def test_a_sampled_site_allows_for_its_share_of_the_rounds():
    roster = [f"site-{number}" for number in range(20)]
    allowed = federation({"roster": roster, "cohort.size": 5, "rounds": 400}).plan("").privacy.steps
    asked = np.random.default_rng(0).binomial(400, 0.25, 20_000)
    assert allowed < 135
    assert (asked > allowed).mean() < 0.002


def test_the_cipher_gives_the_stated_distributions():
    chance = Chance(bytes(32))
    assert stats.kstest(chance.normal(200_000), "norm").pvalue > 0.01
    assert chance.coins(200_000, 0.1).mean() == pytest.approx(0.1, abs=0.002)
    draws = np.array([chance.whole_laplace(0.5) for _ in range(10_000)])
    assert [(draws == k).mean() for k in (-1, 0, 2)] == pytest.approx(stats.dlaplace.pmf([-1, 0, 2], 0.5), abs=0.012)
