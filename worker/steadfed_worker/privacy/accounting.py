"""From a budget to the noise that keeps within it, and from answers given to the ε spent.

The count of training rows is released first, by the Laplace mechanism. It fixes all other noise, so its ε is simply
added. The rest is composed by Opacus's PRV accountant (Gopi, Lee and Wutschitz, NeurIPS 2021), or exactly where no
batch is sampled. A row either trains or tests, so each of the two sides has the whole of the rest.
"""

import math
import warnings
from collections.abc import Mapping
from functools import cache

from scipy.optimize import brentq

from steadfed_core.privacy import summaries
from steadfed_core.privacy.spent import Spent
from steadfed_core.settings.federation import Plan
from steadfed_worker.privacy.library import PRVAccountant, delta_eps_mu, eps_from_mu
from steadfed_worker.privacy.terms import Cost, Release, Share, Terms

COUNT_SHARE = 0.03  # of ε
_SUMMARY_SHARE = 0.2  # at most, of 1/σ² summed over all answers
_SUMMARY_ERROR = 0.01  # a site spends no more on its summaries than gives this error in a share of its rows
_RATES_PER_DOUBLING = 16  # sites of about the same size get the same rate, and share the search for its noise
_MARGIN = 1.001  # above a root, so that its tolerance errs toward more noise
_NOTHING = Cost()

History = tuple[tuple[float, float, int], ...]  # noise multiplier, sample rate, and how many answers


def terms_for(plan: Plan, rows: int, described: Cost = _NOTHING) -> Terms:
    """`rows` is the noisy count. One that the noise may have swamped is taken to be as large as that noise."""
    budget = plan.privacy
    assert budget is not None
    rows = max(rows, math.ceil(1 / (COUNT_SHARE * budget.epsilon)))
    rest, delta = budget.epsilon * (1 - COUNT_SHARE) - described.epsilon, budget.delta - described.delta
    doublings = round(math.log2(plan.method.batch_size / rows) * _RATES_PER_DOUBLING) / _RATES_PER_DOUBLING
    rate, once = min(1.0, 2**doublings), single_multiplier(rest, delta)
    least = once * math.sqrt(summaries.STAGES / _SUMMARY_SHARE)
    ample = _SUMMARY_ERROR * rows / summaries.largest_sensitivity(plan.data)
    summary = Share(
        multiplier=least * 2 ** math.floor(math.log2(min(max(ample / least, 1), 8))),
        answers=summaries.STAGES if plan.data.awaits_scaling else 0,
    )
    gradient = _gradient_multiplier(rest, delta, rate, budget.steps, (summary.multiplier, 1.0, summary.answers))
    shares = {
        Release.SUMMARY: summary,
        Release.GRADIENT: Share(multiplier=gradient, answers=budget.steps),
        Release.SCORE: Share(multiplier=once * math.sqrt(2 * max(1, budget.scores)), answers=budget.scores),
        Release.LAST_SCORE: Share(multiplier=once * math.sqrt(2 if budget.scores else 1), answers=1),
    }
    return Terms(
        epsilon=budget.epsilon, delta=budget.delta, rows=rows, sample_rate=rate, shares=shares, described=described
    )


def spent(terms: Terms, given: Mapping[Release, int], *, exactly: bool = True) -> Spent:
    """Unless `exactly`, which takes a tenth of a second, `epsilon` is the whole budget."""

    def side(*kinds: Release) -> float:
        rates = {kind: terms.sample_rate if kind is Release.GRADIENT else 1.0 for kind in kinds}
        history = tuple((terms.shares[kind].multiplier, rates[kind], given.get(kind, 0)) for kind in kinds)
        before = terms.epsilon * COUNT_SHARE + terms.described.epsilon
        return min(terms.epsilon, before + _epsilon(history, terms.own.delta, terms.epsilon - before))

    sides = (Release.SUMMARY, Release.GRADIENT), (Release.SCORE, Release.LAST_SCORE)
    return Spent(
        epsilon=max(side(*kinds) for kinds in sides) if exactly else terms.epsilon,
        noise_multiplier=terms.shares[Release.GRADIENT].multiplier,
        sample_rate=terms.sample_rate,
        steps=given.get(Release.GRADIENT, 0),
    )


@cache
def single_multiplier(epsilon: float, delta: float) -> float:
    """The noise of one Gaussian answer that spends it all."""
    return _MARGIN / float(brentq(lambda mu: delta_eps_mu(eps=epsilon, mu=mu) - delta, 1e-4, 30))


@cache
def _gradient_multiplier(
    epsilon: float, delta: float, rate: float, steps: int, summary: tuple[float, float, int]
) -> float:
    def excess(multiplier: float) -> float:
        return _epsilon((summary, (multiplier, rate, steps)), delta, epsilon) - epsilon

    # The search starts from the central limit of many sampled answers (Bu, Dong, Long and Su, 2020).
    low = high = math.log1p(1 / (single_multiplier(epsilon, delta) ** 2 * rate**2 * steps)) ** -0.5
    while excess(high) > 0:
        low, high = high, high * 1.15
    while excess(low) <= 0:
        low, high = low / 1.15, low
    found = float(brentq(excess, low, high, rtol=(_MARGIN - 1) / 2)) * _MARGIN
    return found if excess(found) <= 0 else high


@cache
def _epsilon(history: History, delta: float, about: float) -> float:
    """An upper bound, whose slack is a small part of `about`."""
    history = tuple(entry for entry in history if entry[2])
    if all(rate == 1 for _, rate, _ in history):
        mu = math.sqrt(sum(count / multiplier**2 for multiplier, _, count in history))
        return float(eps_from_mu(mu=mu, delta=delta)) if mu and delta_eps_mu(eps=0, mu=mu) > delta else 0.0
    accountant = PRVAccountant()
    accountant.history = list(history)
    with warnings.catch_warnings(action="ignore"):  # of log(0) at a rate of 1, and of the orders that size its grid
        return max(0.0, float(accountant.get_epsilon(delta, eps_error=max(about / 300, 0.002))))
