"""A client whose replies are replaced. It opens no socket; both transports drive it."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from torch import Tensor

from steadfed_byzantine import forgery
from steadfed_byzantine.collusion.observations import Observations
from steadfed_byzantine.collusion.view import RoundView
from steadfed_byzantine.poison import poison
from steadfed_byzantine.settings import Backdoor, Forgery, LabelFlip, MimicSearch, Strategy
from steadfed_core import scaling
from steadfed_core.compression import Quantized, Sparse
from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.schema import Schema
from steadfed_core.vectors import FLOAT32_MAX
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer, Reply, Task
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.client import Client, Update
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import Disclosure, Site
from steadfed_worker.transport.tap import Note

_INVENTED_ROWS = 256


def _warmup(strategy: Strategy) -> int:
    return strategy.forgery.warmup if isinstance(strategy.forgery, MimicSearch) else 0


class Coalition:
    """What the attackers of one process share. `target` is the coordinator's settings, if they know them."""

    def __init__(self, strategies: Mapping[str, Strategy], target: Federation | None) -> None:
        self.strategies, self.target = strategies, target
        self.observations = Observations(max(map(_warmup, strategies.values()), default=0))
        self._last: tuple[object, Tensor] | None = None

    def forge(self, attack: Forgery, now: RoundView, start: Tensor | None) -> Tensor:
        """Accomplices that know the same would come to the same vector, so only the first works it out."""
        task, known = now.update.task, [note.client for note in now.notes]
        question = (task.round, task.kind, task.model.version, attack, now.knowledge, known)
        if self._last is None or self._last[0] != question or attack.kind in forgery.INDIVIDUAL:
            self._last = question, forgery.forge(attack, now, start)
        return self._last[1]


class Attacker:
    def __init__(self, site: Site, resources: SharedResources, coalition: Coalition) -> None:
        self.strategy = strategy = coalition.strategies[site.name]
        schema, attack = resources.plan.data, strategy.attack
        if problem := strategy.unfit_for(schema):
            raise InputError(problem)
        rows = None if site.data is not None else (_invent(schema),) * 2
        poisoning = partial(poison, attack, schema) if isinstance(attack, Backdoor | LabelFlip) else None
        self.client = Client(site, resources, rows, poisoning)
        self._coalition, self._own = coalition, Observations(_warmup(strategy))
        self._told = Disclosure(vector=poisoning is None, context=strategy.reads_context)
        self._start = resources.initial_x() if strategy.forgery and strategy.forgery.kind == "shift_back" else None

    def work(self, task: Task) -> Update | Reply:
        """An update is still honest; `forge` replaces it."""
        answer = self.client.work(task)
        if task.head.kind != pb.SUMMARY or self.strategy.summary == "honest":
            return answer
        assert isinstance(answer, Reply)
        claim = np.full_like(scaling.unpack(bytes(answer.payload)), 1e30 if self.strategy.summary == "huge" else 0.0)
        return Reply(answer.head, scaling.pack(claim))

    def note(self, update: Update) -> Note:
        """What it tells its accomplices."""
        return Note.of(update, self.client, self._told, attacker=True)

    def forge(self, update: Update, observations: Observations | None) -> Reply:
        """`observations` has the notes that arrived in time, its own among them unless the round is long gone."""
        strategy, attack = self.strategy, self.strategy.attack
        if isinstance(attack, Backdoor):
            return update.reply(_encode(attack.boost * update.as_sent.double(), update))
        if (
            observations is None
            or not strategy.colludes
            or not observations.has_vector(update.task.round, self.client.name)
        ):
            (observations := self._own).post(self.note(update))
        now = RoundView(self.client, update, observations, strategy.knowledge, self._coalition.target)
        if strategy.forgery is not None and self._strikes(now):
            return update.reply(_encode(self._coalition.forge(strategy.forgery, now, self._start), update))
        # An empty reply is dropped as silence is, without costing the experiment a deadline.
        return update.reply(b"" if attack.kind == "withhold" else None)

    def _strikes(self, now: RoundView) -> bool:
        kind = self.strategy.attack.kind
        if kind == "majority_only" or self._start is not None:
            return 2 * now.attackers > now.update.task.cohort_size and (kind != "full_rounds_only" or now.is_full)
        if kind == "withhold":
            return now.attackers > now.stage.f
        return kind != "full_rounds_only" or now.is_full


def _encode(forged: Tensor, update: Update) -> Buffer:
    """Kept finite, since an attacker gains nothing from being rejected."""
    codec = update.codec
    if isinstance(codec, Sparse) and not codec.shared:
        forged = forged[codec.mask(forged.device)] * (codec.d / codec.k)
    limit = FLOAT32_MAX / (2 * len(forged) ** 0.5) if isinstance(codec, Quantized) else 0.99 * FLOAT32_MAX
    forged = forged.nan_to_num(0.0).clamp(-limit, limit).float()
    return (codec.values if isinstance(codec, Sparse) else codec).encode(forged, update.seed)


def _invent(schema: Schema) -> Rows:
    """Noise that fits the schema, for an adversary that was given no data."""
    rng, known = np.random.default_rng(0), schema.scaling
    x = rng.normal(size=(_INVENTED_ROWS, *schema.input_shape))
    if known is not None:
        x = (x.swapaxes(1, -1) * known.deviation + known.mean).swapaxes(1, -1)
    if schema.classes is not None:
        return Rows(x, rng.integers(len(schema.classes), size=len(x)))
    mean, deviation = (0.0, 1.0) if known is None else (known.target_mean, known.target_deviation)
    return Rows(x, rng.normal(mean, deviation, len(x)))
