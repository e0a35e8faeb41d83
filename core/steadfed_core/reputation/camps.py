"""Finds camps: members who agree among themselves, round after round, on something that the rest do not.

The mean cosine of two members' replies is the inner product of their mean directions, since independent noise cancels.
So with mean cosines a among the rest, b within a camp and x between them, the two are √(a + b − 2x) apart. A camp's
pull is the variance that this adds to the roster's mean directions: share × (1 − share) × (a + b − 2x).

docs/reputation.md has the measurements behind the constants.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steadfed_core.reputation.agreement import Agreement

Chosen = NDArray[np.bool_]
Scores = NDArray[np.float64]

TOLERATED_PULL = 0.1
_TOLERATED_OPPOSITION = 0.04  # a camp's mean cosine with the rest, below zero
_TOLERATED_ALONE = 0.25  # the same, for one member
_LIARS = 0.45  # the share of the witnesses that may oppose or shun honest members without making a camp of them
_OWN_PART = 0.25  # of a camp's distance from the rest, which must come from its own agreement
_ABOVE_THE_REST = 2.0  # times the variety that is left among the rest
_DEVIATIONS = 6.0  # from the median, in median absolute deviations
_COPIES = 0.95  # a mean cosine within a camp that separate sites' rows do not give
_HEAD_ON = 0.5  # and one against the rest, below zero
_MOST_CAMPS = 5
_BENEFIT_OF_DOUBT = 2.0  # meetings with an ordinary outcome, added to each member's own
_FEWEST_MEETINGS = 12.0  # that the typical witness must have had


@dataclass(frozen=True)
class Verdict:
    """`evidence` is positive for the members to bar, and larger for the clearer cases."""

    evidence: Scores
    pull: float = 0.0  # the strongest camp's


@dataclass(frozen=True)
class _Camp:
    witnesses: Chosen
    likeness: Scores  # each member's place between the rest, at 0, and the camp, at 1
    pull: float
    is_objectionable: bool
    is_blatant: bool


def judge(agreement: Agreement, covered: int = 0) -> Verdict:
    """Peels camps off the witnesses, and then bars those that stand out from the majority that is left.

    Near the optimum, honest sites that differ pull against the rest too. So if no more stand out than the rule has
    `covered` anyway, only the blatant are barred.
    """
    members, count = agreement.sums.shape
    evidence, met = np.zeros(members), agreement.counts[:count].sum(axis=1)
    if np.median(met) < min(_FEWEST_MEETINGS, 2 * count):
        return Verdict(evidence)
    rest, camps = met > 0, list[_Camp]()
    heard = int(rest.sum())
    variety, leaning = _main_division(agreement, rest)
    while len(camps) < _MOST_CAMPS and (not camps or variety > TOLERATED_PULL / _ABOVE_THE_REST):
        peeled = heard - int(rest.sum())
        room, liars = (heard - 1) // 2 - peeled, int(_LIARS * heard) - peeled
        sides = [_camp(agreement, rest, side, room, liars) for side in (leaning, -leaning)]
        camp = max(filter(None, sides), key=lambda each: (each.is_objectionable, each.pull), default=None)
        if camp is None:
            break
        camps.append(camp)
        rest = rest & ~camp.witnesses
        variety, leaning = _main_division(agreement, rest)
    alone = _lone_opposition(agreement, rest)
    blatant = alone > _HEAD_ON
    for camp in camps:
        if camp.is_objectionable and camp.pull > _ABOVE_THE_REST * variety:
            evidence = np.maximum(evidence, np.where(camp.likeness > 0.5, camp.likeness, 0))
            blatant |= (camp.likeness > 0.5) & camp.is_blatant
    evidence = np.maximum(evidence, alone)
    if np.count_nonzero(evidence) <= covered:
        evidence *= blatant
    return Verdict(evidence, max((camp.pull for camp in camps), default=0.0))


def _main_division(agreement: Agreement, among: Chosen) -> tuple[float, Scores]:
    """The variance along the direction in which these witnesses differ most, and each one's place from their median."""
    places = np.flatnonzero(among)
    blocks = (table[places][:, places].astype(np.float64) for table in (agreement.sums, agreement.counts))
    sums, counts = (block + block.T for block in blocks)
    leaning = np.zeros(len(among))
    if not counts.any():
        return 0.0, leaning
    usual = sums.sum() / counts.sum()
    own = _means(sums.sum(axis=1), counts.sum(axis=1), usual)
    values, vectors = np.linalg.eigh((sums - counts * (own[:, None] + own - usual)) / counts.mean())
    leaning[among] = vectors[:, -1] - np.median(vectors[:, -1])
    return float(values[-1]) / len(sums), leaning


def _camp(agreement: Agreement, among: Chosen, leaning: Scores, room: int, liars: int) -> _Camp | None:
    """The camp at the positive end of `leaning`, of at most `room` witnesses."""
    count = len(among)
    inside = leaning > np.average(leaning, weights=leaning.clip(0) ** 2 + 1e-30) / 2
    for _ in range(3):
        inside &= among & (np.argsort(np.argsort(-leaning)) < room)
        if inside.sum() < 2:
            return None
        outside = among & ~inside
        (to_camp, met_camp), (to_rest, met_rest) = _totals(agreement, inside), _totals(agreement, outside)
        a = to_rest[:count][outside].sum() / max(met_rest[:count][outside].sum(), 1)
        b = to_camp[:count][inside].sum() / max(met_camp[:count][inside].sum(), 1)
        views = np.sort(_means(to_camp, met_camp, a)[:count][outside])  # of the camp, from each of the rest
        x = views[len(views) // 2]
        if (apart := a + b - 2 * x) <= 0:
            return None
        likeness = (_means(to_camp, met_camp, x) - x + a - _means(to_rest, met_rest, a)) / apart
        leaning = np.where(among, likeness[:count], 0)
        witnesses, inside = inside, leaning > 0.5
    # Liars cannot change how two honest members agree, so the verdict needs a view that they are too few to supply.
    sure = max(x, views[max(0, liars)])
    if inside.sum() > room:  # it may be part of the majority, and the rest mostly liars
        apart = a + b - 2 * sure
    share = witnesses.sum() / among.sum()
    pull = float(share * (1 - share) * apart)
    pulls = pull > TOLERATED_PULL and b - sure > _OWN_PART * apart
    is_objectionable, is_blatant = pulls or -sure > _TOLERATED_OPPOSITION, b > _COPIES or -sure > _HEAD_ON
    return _Camp(witnesses, likeness, pull, bool(is_objectionable), bool(is_blatant))


def _lone_opposition(agreement: Agreement, rest: Chosen) -> Scores:
    """Positive for members that steadily oppose the majority, as no others of it do."""
    standing = _means(*_totals(agreement, rest), 0.0)
    usual = standing[: len(rest)][rest]
    middle = np.median(usual)
    limit = min(-_TOLERATED_ALONE, middle - _DEVIATIONS * np.median(np.abs(usual - middle)))
    return np.where(standing < limit, -standing, 0)


def _totals(agreement: Agreement, witnesses: Chosen) -> tuple[Scores, Scores]:
    """Each member's sum of cosines with those witnesses, and how many that is."""
    weights = witnesses.astype(np.float32)
    return (agreement.sums @ weights).astype(np.float64), (agreement.counts @ weights).astype(np.float64)


def _means(sums: Scores, counts: Scores, ordinary: float) -> Scores:
    return (sums + _BENEFIT_OF_DOUBT * ordinary) / (counts + _BENEFIT_OF_DOUBT)
