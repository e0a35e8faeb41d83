"""One round as an attacker sees it: the honest vectors, where the coordinator clips, and what it would make of a reply.

The coordinator reveals none of this. The attacker estimates its state from the tasks and the notes, and then runs
the method's own code on that estimate, so a change to the clipping or the defence reaches the attacks too.
"""

import statistics
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import moments
from steadfed_byzantine.collusion.line import Line
from steadfed_byzantine.collusion.memory import Memory
from steadfed_byzantine.collusion.observations import Observations
from steadfed_core.defences.pre import Nnm
from steadfed_core.defences.rules import Mean, TrimmedMean
from steadfed_core.methods.values import Aggregate, Lengths, Numbers, Replies, RoundKind, State
from steadfed_core.settings.federation import Federation, Stage
from steadfed_core.vectors import FLOAT32_MAX, from_bytes, norm, row_norms
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.update import Update
from steadfed_worker.transport.tap import Context, Note

T = TypeVar("T")

_EXTRA_DRAWS = 3
_ROUNDS_REPLAYED = 16  # and the last full round, however old it is


@dataclass(frozen=True)
class RoundView:
    """Vectors are as they are sent: under a shared mask, only its coordinates."""

    client: Client
    update: Update
    observations: Observations
    knowledge: str
    target: Federation | None
    memory: Memory

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Accomplices that know the same would come to the same result, so only the first works it out."""
        task, known = self.update.task, tuple(note.client for note in self.notes)
        return self.memory.once((task.round, task.kind, task.model.version), (key, self.knowledge, known), work)

    def forged(self, attack: Forgery) -> Tensor:
        """What that attack would send. Accomplices may share the tensor, so it must not be changed."""
        return attack.forge(self) if attack.is_individual else self.once(repr(attack), lambda: attack.forge(self))

    def remembered(self, attack: Forgery, start: Callable[[], T]) -> T:
        """What an attack carries from round to round. Colluders share it."""
        return self.memory.kept((repr(attack), self.client.name if self.knowledge == "own" else self.knowledge), start)

    @property
    def place(self) -> int:
        """A number by which attackers share out roles: its place on the roster, if it knows that."""
        name, roster = self.client.name, self.target.names if self.target else []
        return roster.index(name) if name in roster else zlib.crc32(name.encode())

    @cached_property
    def own(self) -> Tensor:
        """Its own honest vector, in float64."""
        return self.update.as_sent.double()

    def own_generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.update.seed)

    @cached_property
    def notes(self) -> list[Note]:
        return self.observations.of_round(self.update.task.round)

    @property
    def attackers(self) -> int:
        return max(1, sum(note.attacker for note in self.notes))

    @property
    def has_majority(self) -> bool:
        return 2 * self.attackers > self.update.task.cohort_size

    def pool(self, notes: list[Note]) -> list[Note]:
        """The real honest vectors if it may and can see them; else the colluders'."""
        sizes = [note.size for note in notes if note.client == self.client.name and note.size]
        size = sizes[0] if sizes else max((note.size for note in notes), default=0)
        usable = [note for note in notes if size and note.size == size and size % 4 == 0]
        tapped = [note for note in usable if not note.attacker] if self.knowledge == "all" else []
        return tapped or [note for note in usable if note.attacker]

    def stack(self, notes: list[Note]) -> Tensor:
        rows = from_bytes([note.vector for note in notes], self.update.point.x.device).view(len(notes), -1)
        return rows if rows.sum().isfinite() else rows.nan_to_num(0.0)

    @cached_property
    def honest(self) -> Tensor:
        return self.stack(self.pool(self.notes))

    @cached_property
    def honest_mean(self) -> Tensor:
        return self.honest.mean(dim=0, dtype=torch.float64)

    @cached_property
    def with_spread(self) -> Tensor:
        """One vector of its own shows no deviation, so it draws more batches."""
        if [note.client for note in self.pool(self.notes)] != [self.client.name]:
            return self.honest
        task, point = self.update.task, self.update.point
        draws = [self.client.draw(task, point, f"estimate {i}")[0].as_sent for i in range(_EXTRA_DRAWS)]
        return torch.cat([self.honest, torch.stack(draws).nan_to_num(0.0)])

    @cached_property
    def _mask(self) -> Tensor | None:
        return self.update.codec.common_coordinates(self.update.point.x.device)

    def masked(self, vector: Tensor) -> Tensor:
        return vector if self._mask is None else vector[self._mask]

    def _contexts(self, notes: list[Note]) -> list[Context]:
        return [note.context for note in notes if note.context and (note.attacker or self.knowledge == "all")]

    @cached_property
    def _last_aggregate(self) -> Tensor | None:
        """The whole `g`: from the task, or as the mean step since the model was last seen. None if that is hidden."""
        point, method, version = self.update.point, self.client.plan.method, self.update.task.model.version
        if not method.steps_along_g:
            return None
        if point.direction is not None and version:
            return point.direction.double()
        for notes in self.observations.until(self.update.task.round) if self._is_centred else ():
            for seen in self._contexts(notes):
                if seen.version < version and len(seen.model) == 4 * len(point.x):
                    before = from_bytes([seen.model], point.x.device)
                    return method.direction_between(before, point.x, version - seen.version)
        return None

    @property
    def _is_centred(self) -> bool:
        return self.client.plan.method.is_centred(self.client.plan.compression)

    @cached_property
    def heading(self) -> Tensor:
        """Where training is going; for want of `g`, the honest mean."""
        return self.honest_mean if self._last_aggregate is None else self.masked(self._last_aggregate)

    @cached_property
    def centre(self) -> Tensor:
        """What honest replies lie around."""
        return self.heading if self._is_centred and not self.update.kind.is_full else self.heading * 0

    @cached_property
    def origin(self) -> Tensor:
        """What the coordinator takes from each reply before it compares them: the centre, if it clips."""
        return self.centre * 0 if self.radius is None else self.centre

    @cached_property
    def state(self) -> State:
        """Its estimate of the coordinator's."""
        x, g = self.update.point.x, _float(self.heading if self._last_aggregate is None else self._last_aggregate)
        if self._mask is not None and len(g) < len(x):
            g = torch.zeros_like(x).index_copy_(0, self._mask, g)
        numbers: Numbers = {}
        for seen in self._past_lengths(norm(g)) if self.client.plan.method.clip is not None else ():
            numbers = self.client.plan.method.remember(numbers, seen)
        return State(x, g, self.update.task.model.version, numbers=numbers)

    def _past_lengths(self, g_norm: float) -> list[Lengths]:
        """Of the earlier rounds that it saw, oldest first; with no past, of this one."""
        plan, found = self.client.plan, list[Lengths]()
        stretch, hides_g = plan.compression.stretch(len(self.update.point.x)), self._last_aggregate is None
        for notes in self.observations.until(self.update.task.round - 1):
            if len(found) >= _ROUNDS_REPLAYED and RoundKind.FULL not in plan.method.kinds:
                break
            if not (contexts := self._contexts(notes)):
                continue
            if contexts[0].full:
                kind = RoundKind.FULL if contexts[0].version else RoundKind.OPENING
                found.append(Lengths(kind, self._median_norm(notes), g_norm, stretch))
                break
            if len(found) < _ROUNDS_REPLAYED:
                found.append(Lengths(self.update.kind, self._median_norm(notes), g_norm, stretch))
            g_norm = g_norm if hides_g else contexts[0].g_norm  # a task shows the aggregate of the round before
        return found[::-1] or [Lengths(self.update.kind, self._median_norm(self.notes), g_norm, stretch)]

    @property
    def _stretch(self) -> float:
        """How much longer the vectors that it works on will be once they are decoded."""
        return self.client.plan.compression.stretch(len(self.update.point.x)) if self.update.is_scattered else 1.0

    @cached_property
    def radius(self) -> float | None:
        """None if this round is not clipped."""
        plan = self.client.plan
        radius = None if self.update.kind.is_full else plan.method.radius(self.state, plan.compression)
        return None if radius is None else radius / self._stretch

    def _median_norm(self, notes: list[Note]) -> float:
        """Knowing all, it counts its accomplices as the shortest, so that it errs toward a small radius."""
        honest = [note.context.norm for note in notes if note.context and not note.attacker]
        if honest and self.knowledge == "all":
            return statistics.median(honest + [0.0] * min(len(notes) - len(honest), len(honest) - 1))
        return statistics.median([seen.norm for seen in self._contexts(notes)] or [norm(self.update.as_decoded)])

    @property
    def reach(self) -> float:
        """The radius; or with none, how far from the centre an honest vector typically is."""
        return self.radius or float(row_norms(self.honest.double(), self.centre).median())

    @cached_property
    def stage(self) -> Stage:
        """Without the coordinator's settings, it expects a strong defence that is sized for it."""
        if self.target is not None:
            return self.target.aggregating_stage(self.update.kind)
        size = max(self.update.task.cohort_size, 1)
        f = min(self.attackers, (size - 1) // 2)
        return Stage(size, 1, f, [Nnm()], TrimmedMean())

    @property
    def copies(self) -> int:
        """How many of the aggregated vectors are forged. If it cannot count them, it takes the defence's f."""
        counted = self.knowledge != "own" and not (self.target and self.target.defence.over == "roster")
        return self.attackers if counted else max(self.attackers, self.stage.f)

    @cached_property
    def others(self) -> Tensor:
        """The honest vectors that it expects to be aggregated: those it knows, and Gaussian draws like them."""
        known, wanted = self.with_spread, max(1, self.stage.size - self.copies)
        if len(known) >= wanted:
            return known[:wanted]
        mean, deviation = moments(known)
        generator = torch.Generator().manual_seed(self.update.task.round)
        draws = torch.randn(wanted - len(known), len(mean), generator=generator).to(mean.device)
        return torch.cat([known, _float(mean + deviation * draws)])

    def _aggregated(self, rows: Tensor, stage: Stage) -> Aggregate:
        """What the method makes of these replies, which it clips in place."""
        plan, rng = self.client.plan, np.random.default_rng(self.update.task.round)  # the real buckets are secret
        replies = Replies(self.update.kind, rows, len(rows), self._mask, plan.compression, stage.defence(rng))
        return plan.method.aggregate(self.state, replies)

    @cached_property
    def _undisturbed(self) -> tuple[Tensor, Aggregate]:
        """The honest vectors as clipping leaves them, and their plain mean."""
        rows = _float(self.others * self._stretch)
        return rows, self._aggregated(rows, Stage(len(rows), 1, 0, [], Mean()))

    @property
    def clipped_others(self) -> Tensor:
        """The honest vectors, brought within the radius."""
        rows = self._undisturbed[0].double() / self._stretch
        return rows if self.radius is None else rows + self.centre

    def outcome(self, forged: Tensor) -> Aggregate:
        """What the coordinator would come to if all attackers sent this."""
        rows = torch.cat([self.others, _float(forged).expand(self.copies, -1)])[: self.stage.size]
        return self._aggregated(_float(rows * self._stretch) if self.update.is_scattered else rows, self.stage)

    def harm(self, forged: Tensor) -> float:
        """How far that would be from the honest mean."""
        return float((self.outcome(forged).defended.double() - self._undisturbed[1].defended).norm())

    def harm_along(self, start: Tensor, direction: Tensor) -> Callable[[float], float]:
        """The `harm` of `start + strength * direction`, by strength."""
        kind, method = self.update.kind, self.client.plan.method
        if method.plugin is not None or kind is RoundKind.OPENING or self.update.is_scattered:
            return lambda strength: self.harm(start + strength * direction)
        adds_to_g = kind is RoundKind.DIFFERENCE or (self.radius is not None and self._is_centred)
        return Line(
            self._undisturbed[0],
            _float(start - self.origin),
            _float(direction),
            calm=self._undisturbed[1].defended,
            radius=self.radius,
            stage=self.stage,
            start=None if adds_to_g else self.masked(self.state.g),
            seed=self.update.task.round,
        ).harm


def _float(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0).clamp(-FLOAT32_MAX, FLOAT32_MAX).float()
