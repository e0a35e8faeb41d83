"""A roster's reputation, as a value that each round replaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor, torch
from steadfed_core.methods.values import ROSTER_LENGTH, State
from steadfed_core.reputation.agreement import Agreement, Meeting
from steadfed_core.reputation.camps import judge
from steadfed_core.vectors import row_norms

# How many of a member's replies each memory holds. The short one catches a sleeper that wakes. Full rounds have their
# own, or they would either drown the others or hide among them.
_VISITS = {"long": 30.0, "short": 3.0, "full": 3.0}
_JUDGED_EVERY = 3  # usual rounds
_KEY = "reputation"  # among a state's numbers, and before the names of its tensors


@dataclass(frozen=True)
class Reputation:
    """The first of `names` are the witnesses, so on a large roster their order must be secret."""

    names: list[str]
    lengths: NDArray[np.float64]  # of each member's last usual reply, or its opening one; NaN before that
    memories: Mapping[str, Agreement] = field(default_factory=dict)
    suspects: Mapping[str, float] = field(default_factory=dict)  # by the usual rounds
    barred: Mapping[str, float] = field(default_factory=dict)  # in the last round, with the strength of the evidence
    pull: float = 0.0  # of the strongest camp, when last judged
    rounds: int = 0

    @classmethod
    def new(cls, names: Sequence[str]) -> "Reputation":
        return cls(list(names), np.full(len(names), np.nan))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def typical_length(self) -> float:
        """The median over the members heard and not barred, which no cohort can take over."""
        lengths = np.delete(self.lengths, [self._places[name] for name in self.barred])
        known = lengths[~np.isnan(lengths)]
        return float(np.median(known)) if len(known) else 0.0

    def for_roster(self, names: Sequence[str]) -> "Reputation":
        """Those who stay keep their record."""
        before = np.array([self._places.get(name, -1) for name in names])
        memories = {key: memory.reordered(before) for key, memory in self.memories.items()}
        suspects = {name: self.suspects[name] for name in names if name in self.suspects}
        lengths = np.append(self.lengths, np.nan)[before]
        return Reputation(list(names), lengths, memories, suspects, rounds=self.rounds)

    def after_round(
        self,
        names: Sequence[str],
        rows: Tensor,
        *,
        full: bool,
        rng: np.random.Generator,
        stretch: float = 1.0,
        covered: int = 0,
        judge_now: bool = False,
    ) -> "Reputation":
        """`rows` are the replies of `names`. Times `stretch`, they are as long as a usual round's.

        `covered` is the defence's `f`. Usual rounds are judged only now and then; an attacker that tries out a
        reply asks to `judge_now`.
        """
        members, norms = np.array([self._places[name] for name in names]), row_norms(rows)
        heard, lengths = norms.cpu().numpy(), self.lengths.copy()
        if not full or not self.rounds:
            lengths[members] = heard * stretch
        typical = float(np.median(heard)) if full else replace(self, lengths=lengths).typical_length
        meeting = Meeting.of(members, rows, norms, typical, rng)
        renewed = {
            key: (self.memories.get(key) or Agreement.empty(len(self.names))).after(meeting, _VISITS[key])
            for key in (["full"] if full else ["long", "short"])
        }
        rounds, suspects, found, pull = self.rounds + (not full), self.suspects, dict[str, float](), self.pull
        if full or judge_now or rounds % _JUDGED_EVERY == 0:
            verdicts = [judge(memory, covered) for memory in renewed.values()]
            evidence, pull = np.max([each.evidence for each in verdicts], axis=0), max(each.pull for each in verdicts)
            found = {self.names[place]: float(evidence[place]) for place in np.flatnonzero(evidence)}
            suspects = suspects if full else found
        barred = self._a_minority({**suspects, **found})
        return Reputation(self.names, lengths, {**self.memories, **renewed}, suspects, barred, pull, rounds)

    def _a_minority(self, evidence: Mapping[str, float]) -> dict[str, float]:
        clearest = sorted(evidence, key=lambda name: -evidence[name])[: (len(self.names) - 1) // 2]
        return {name: evidence[name] for name in clearest}

    def kept_in(self, state: State) -> State:
        """The state, with this among what a checkpoint stores."""
        arrays: dict[str, NDArray[np.floating]] = {"lengths": self.lengths}
        for key, memory in self.memories.items():
            arrays |= {f"{key}.sums": memory.sums, f"{key}.counts": memory.counts}
        tensors = {f"{_KEY}.{key}": torch.from_numpy(array) for key, array in arrays.items()}
        facts = {"names": self.names, "suspects": list(self.suspects.items()), "rounds": self.rounds}
        numbers = {**state.numbers, _KEY: facts, ROSTER_LENGTH: self.typical_length}
        return replace(state, tensors={**state.tensors, **tensors}, numbers=numbers)

    @classmethod
    def found_in(cls, state: State) -> "Reputation":
        """Of an empty roster, if the state has none."""
        if (facts := state.numbers.get(_KEY)) is None:
            return cls.new([])

        def array(key: str) -> NDArray[np.float32]:
            return state.tensors[f"{_KEY}.{key}"].cpu().numpy()

        held = [key for key in _VISITS if f"{_KEY}.{key}.sums" in state.tensors]
        memories = {key: Agreement(array(f"{key}.sums"), array(f"{key}.counts")) for key in held}
        lengths = array("lengths").astype(np.float64)
        return cls(facts["names"], lengths, memories, dict(facts["suspects"]), rounds=facts["rounds"])
