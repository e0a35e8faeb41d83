"""How likely sampling is to put more attackers in a cohort than its defence tolerates."""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

import numpy as np

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_runtime import events

Draw = tuple[int, int, int]  # a group's clients, its attackers, and how many are sampled

_LIKELY = 0.05  # over a run
_CLIP = 0.3


def per_round(draws: Sequence[Draw], f: int) -> float:
    """The hypergeometric chance of more than f attackers, over all groups together."""
    if sum(min(attackers, sampled) for _, attackers, sampled in draws) <= f:
        return 0.0
    from scipy.stats import hypergeom

    if len(draws) == 1:
        return float(hypergeom.sf(f, *draws[0]))
    counts = reduce(np.convolve, (hypergeom.pmf(np.arange(draw[2] + 1), *draw) for draw in draws))
    return min(1.0, float(counts[f + 1 :].sum()))


def over_run(chance: float, rounds: int) -> float:
    return 1.0 if chance >= 1 else -math.expm1(rounds * math.log1p(-chance)) + 0.0


def plan(clients: int, byzantine: int, cohort: int, f: int, rounds: int, risk: float) -> dict[str, Any]:
    """Safe means that the chance of any cohort with more than f attackers in the whole run is at most `risk`."""
    for flag, count in (("--byzantine", byzantine), ("--cohort", cohort)):
        if count > clients:
            raise InputError(f"{flag} is {count}, but --clients is {clients}, and counts everyone. Lower {flag}.")
    if not 0 <= risk < 1:
        raise InputError(f"--risk is {risk}, but should be a chance below 1, such as 0.01.")

    def is_safe(size: int, tolerated: int) -> bool:
        if risk == 0:  # a chance can be too small for a float
            return min(size, byzantine) <= tolerated
        return over_run(per_round([(clients, byzantine, size)], tolerated), rounds) <= risk

    chance, majority = (per_round([(clients, byzantine, cohort)], most) for most in (f, cohort // 2))
    smallest = None
    if 2 * byzantine < clients:  # then 2·byzantine + 1 is certain, and each step of two toward it is safer
        half = bisect_left(range(byzantine), True, key=lambda k: is_safe(2 * k + 1, k))
        smallest = {"cohort": 2 * half + 1, "f": half}
    possible = (cohort - 1) // 2
    least_f = bisect_left(range(possible + 1), True, key=lambda k: is_safe(cohort, k))
    settings: list[dict[str, Any]] = []
    if least_f <= possible:
        settings.append({"cohort.size": cohort, "defence.f": least_f})
    elif smallest is not None:
        settings.append({"cohort.size": smallest["cohort"], "defence.f": smallest["f"]})
        settings.append({"cohort.size": cohort, "defence.f": min(f, possible), "method.clip": _CLIP})
    return {
        "per_round": chance,
        "over_run": over_run(chance, rounds),
        "expected_rounds": chance * rounds,
        "majority_per_round": majority,
        "majority_over_run": over_run(majority, rounds),
        "risk": risk,
        "safe": f <= possible and is_safe(cohort, f),
        "smallest_safe_cohort": smallest and smallest["cohort"],
        "smallest_safe_f": smallest and smallest["f"],
        "settings": [each | {"defence.full_f": byzantine} for each in settings],
    }


def warn_if_exposed(federation: Federation, attackers: Collection[str] | None) -> None:
    """A coordinator knows no `attackers`. It supposes `defence.full_f` of them; or f's share, up to a fifth."""
    stage, defence, total = federation.usual_stage(), federation.defence, len(federation.names)
    if federation.method.clip is not None or defence.over == "roster" or stage.size == total:
        return
    if attackers is not None:
        supposed = len(attackers)
    else:
        supposed = min(defence.f * total // stage.size, -(-total // 5)) if defence.full_f is None else defence.full_f
    groups = federation.cohort.groups
    draws = [(total, min(supposed, total), stage.size)]
    if groups:
        draws = [
            (
                len(names),
                min(len(names), round(supposed * len(names) / total))
                if attackers is None
                else len(set(names).intersection(attackers)),
                groups[group],
            )
            for group, names in federation.roster.items()
        ]
    if (risk := over_run(chance := per_round(draws, stage.f), federation.rounds)) >= _LIKELY:
        events.warn(
            "exposed",
            f"{'if' if attackers is None else 'as'} {supposed} of the {total} clients attack, a cohort holds more than "
            f"f = {stage.f} of them in {format_chance(chance)} of rounds, and at least once with a chance of "
            f"{format_chance(risk)}. Without clipping, one such round can wreck the model. Set method.clip to {_CLIP}, "
            f"or size the cohort with: steadfed plan --clients {total} --byzantine {supposed} --cohort {stage.size} "
            f"--f {stage.f} --rounds {federation.rounds}",
            per_round=chance,
            over_run=risk,
        )


def format_chance(chance: float) -> str:
    return (
        "over 99.9%"
        if 0.999 < chance < 1
        else f"{100 * chance:.3g}%"
        if chance >= 1e-5 or not chance
        else f"{chance:.1e}"
    )
