"""The attackers' own copy of the coordinator's reputation, run by the same code on the rounds that they saw."""

from collections.abc import Set
from typing import TYPE_CHECKING

import numpy as np

from steadfed_byzantine.collusion.sides import Sides
from steadfed_core.deferred import Tensor, torch
from steadfed_core.reputation import Reputation

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


class Shadow:
    """A plan has a row for each of a round's attackers. Without the coordinator's file, the roster is who was heard."""

    def __init__(self) -> None:
        self._reputation = Reputation.new([])
        self.attackers: set[str] = set()

    @staticmethod
    def can_foresee(now: "RoundView", sides: Sides) -> bool:
        """It needs honest replies to compare with, and a coordinator that may keep a reputation."""
        return bool(sides.honest) and (now.target is None or now.target.defence.reputation)

    def barred(self, now: "RoundView", sides: Sides, plan: Tensor) -> Set[str]:
        """Who would be barred, if the roster were judged just after this plan."""
        return self._after(now, sides, plan, at_once=True).barred.keys()

    def record(self, now: "RoundView", sides: Sides, plan: Tensor) -> None:
        self._reputation = self._after(now, sides, plan, at_once=False)

    def _after(self, now: "RoundView", sides: Sides, plan: Tensor, *, at_once: bool) -> Reputation:
        names, known = sides.attackers + sides.honest, self._reputation.names
        self.attackers.update(sides.attackers)
        if not set(names) <= set(known):
            roster = dict.fromkeys([*known, *(now.target.names if now.target else ()), *names])
            self._reputation = self._reputation.for_roster(list(roster))
        rows, full = (torch.cat([plan, sides.others]) + now.origin).float(), now.update.kind.is_full
        stretch = now.client.plan.compression.stretch(len(now.update.point.x)) if full else 1.0
        rng = np.random.default_rng(now.update.task.round)
        covered = now.target.defence.f if now.target else 0
        return self._reputation.after_round(
            names, rows, full=full, rng=rng, stretch=stretch, covered=covered, judge_now=at_once
        )
