"""One round as an attacker sees it: the honest vectors, where the coordinator clips, and what it would make of a reply.

The coordinator reveals none of this. It is worked out from the tasks, the notes and its settings.
"""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from steadfed_byzantine import attacks
from steadfed_byzantine.collusion.observations import Observations
from steadfed_core.compression import Sparse
from steadfed_core.defences.pipeline import defend
from steadfed_core.settings.defence import PlainPre, PlainRule
from steadfed_core.settings.federation import Federation, Stage
from steadfed_core.settings.method import NORM_WINDOW, Marina
from steadfed_core.vectors import FLOAT32_MAX, clip_rows_, from_bytes, norm, row_norms
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.kinds import is_full
from steadfed_worker.learning.client import Client, Update
from steadfed_worker.transport.tap import Context, Note

_EXTRA_DRAWS = 3


@dataclass(frozen=True)
class RoundView:
    """Vectors are as they are sent: under a shared mask, only its coordinates."""

    client: Client
    update: Update
    observations: Observations
    knowledge: str
    target: Federation | None

    @property
    def is_full(self) -> bool:
        return is_full(self.update.task.kind)

    @cached_property
    def notes(self) -> list[Note]:
        return self.observations.of_round(self.update.task.round)

    @property
    def attackers(self) -> int:
        return max(1, sum(note.attacker for note in self.notes))

    def pool(self, notes: list[Note]) -> list[Note]:
        """The real honest vectors if it may and can see them; else the colluders'."""
        sizes = [len(note.vector) for note in notes if note.client == self.client.name and note.vector]
        size = sizes[0] if sizes else max((len(note.vector) for note in notes), default=0)
        usable = [note for note in notes if size and len(note.vector) == size and size % 4 == 0]
        tapped = [note for note in usable if not note.attacker] if self.knowledge == "all" else []
        return tapped or [note for note in usable if note.attacker]

    def stack(self, notes: list[Note]) -> Tensor:
        rows = from_bytes([note.vector for note in notes], self.update.vector.device).view(len(notes), -1)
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

    def masked(self, vector: Tensor) -> Tensor:
        codec = self.update.codec
        return vector[codec.mask(vector.device)] if isinstance(codec, Sparse) and codec.shared else vector

    def _contexts(self, notes: list[Note]) -> list[Context]:
        return [note.context for note in notes if note.context and (note.attacker or self.knowledge == "all")]

    @cached_property
    def aggregate(self) -> Tensor | None:
        """The last `g`: from the task under `marina`, or as the mean step since the model was last seen."""
        point, plan, version = self.update.point, self.client.plan, self.update.task.model.version
        if point.g is not None and version:
            return self.masked(point.g).double()
        for notes in self.observations.until(self.update.task.round) if plan.dense_momentum else ():
            for seen in self._contexts(notes):
                if seen.version < version and len(seen.model) == 4 * len(point.x):
                    moved = from_bytes([seen.model], point.x.device).double() - point.x
                    return moved / (plan.method.lr * (version - seen.version))
        return None

    @cached_property
    def heading(self) -> Tensor:
        """Where training is going; for want of `g`, the honest mean."""
        return self.honest_mean if self.aggregate is None else self.aggregate

    @cached_property
    def centre(self) -> Tensor:
        """Of the clipping."""
        return self.heading if self.client.plan.dense_momentum and not self.is_full else self.heading * 0

    @cached_property
    def radius(self) -> float | None:
        """None if this round is not clipped."""
        plan, codec = self.client.plan, self.update.codec
        if plan.method.clip is None or self.is_full:
            return None
        if plan.dense_momentum:
            return plan.method.clip * norm(self.heading)
        length = self._capped_norm(plan.method) if isinstance(plan.method, Marina) else self._recent_norm()
        # An independent mask will lengthen what it forges.
        shortening = math.sqrt(codec.k / codec.d) if isinstance(codec, Sparse) and not codec.shared else 1
        return plan.method.clip * length * shortening

    def _capped_norm(self, method: Marina) -> float:
        """‖g‖, or if less, what it was first seen to be after the last full round."""
        assert self.update.point.g is not None
        length = cap = norm(self.update.point.g)
        for contexts in (
            map(self._contexts, self.observations.until(self.update.task.round)) if method.cap_radius else ()
        ):
            if contexts and contexts[0].full:
                return min(length, cap)
            cap = contexts[0].g_norm if contexts else cap
        return length

    def _recent_norm(self) -> float:
        """The median of the last cohorts' median norms; with no past, this one's."""
        past = self.observations.until(self.update.task.round)
        medians = (self._median_norm(notes) for notes in past if not any(c.full for c in self._contexts(notes)))
        now, *before = islice((median for median in medians if median is not None), NORM_WINDOW + 1)
        return statistics.median_low(before or [now])

    def _median_norm(self, notes: list[Note]) -> float | None:
        """Knowing all, it counts its accomplices as the shortest, so that it errs toward a small radius."""
        honest = [note.context.norm for note in notes if note.context and not note.attacker]
        if honest and self.knowledge == "all":
            return statistics.median(honest + [0.0] * min(len(notes) - len(honest), len(honest) - 1))
        return statistics.median(norms) if (norms := [seen.norm for seen in self._contexts(notes)]) else None

    @property
    def reach(self) -> float:
        """The radius; or with none, how far from the centre an honest vector typically is."""
        return self.radius or float(row_norms(self.honest.double(), self.centre).median())

    @cached_property
    def stage(self) -> Stage:
        """Without the coordinator's settings, it expects a strong defence that is sized for it."""
        if self.target is not None:
            return self.target.aggregating_stage(full_round=self.is_full)
        size = max(self.update.task.cohort_size, 1)
        f = min(self.attackers, (size - 1) // 2)
        return Stage(size, 1, f, [PlainPre(kind="nnm")], PlainRule(kind="trimmed_mean"))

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
        mean, deviation = attacks.moments(known)
        generator = torch.Generator().manual_seed(self.update.task.round)
        draws = torch.randn(wanted - len(known), len(mean), generator=generator).to(mean.device)
        return torch.cat([known, _float(mean + deviation * draws)])

    def clipped(self, rows: Tensor) -> Tensor:
        """As the defence gets them: less the centre, and within the radius."""
        rows = _float(rows - self.centre)
        if self.radius is not None:
            clip_rows_(rows, self.radius)
        return rows

    @cached_property
    def clipped_others(self) -> Tensor:
        return self.clipped(self.others)

    def outcome(self, forged: Tensor) -> Tensor:
        """What the defence would return if all attackers sent this, less the centre."""
        stage, rows = self.stage, torch.cat([self.clipped_others, self.clipped(forged[None]).expand(self.copies, -1)])
        rng = np.random.default_rng(self.update.task.round)  # the real buckets are the coordinator's secret
        start = None if self.update.task.kind == pb.DIFFERENCE else _float(self.heading - self.centre)
        return defend(rows[: stage.size], pre=stage.pre, aggregator=stage.aggregator, f=stage.f, rng=rng, start=start)


def _float(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0).clamp(-FLOAT32_MAX, FLOAT32_MAX).float()
