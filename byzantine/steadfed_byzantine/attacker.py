"""A client whose replies are replaced. It opens no socket; both transports drive it."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from steadfed_byzantine import attacks
from steadfed_byzantine.settings import Alie, Ipm, Strategy
from steadfed_core import scaling
from steadfed_core.compression import Quantized, Sparse
from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Schema
from steadfed_core.vectors import FLOAT32_MAX, from_bytes
from steadfed_core.wire import federation_pb2 as pb
from steadfed_core.wire.framing import Buffer, Reply, Task
from steadfed_worker.client import Client, Update
from steadfed_worker.data.rows import Rows
from steadfed_worker.site import Site
from steadfed_worker.tap import Note
from steadfed_worker.workshop import Workshop

_EXTRA_DRAWS = 3
_INVENTED_ROWS = 256


class Attacker:
    def __init__(self, site: Site, strategy: Strategy, workshop: Workshop) -> None:
        schema, flips = workshop.plan.data, strategy.attack.kind == "label_flip"
        if flips and schema.classes is None:
            raise InputError("label_flip needs classes, but the task is regression. Use sign_flip.")
        self.strategy = strategy
        rows = None if site.data is not None else (_invent(schema),) * 2
        self.client = Client(site, workshop, rows, (lambda y: len(schema.classes or ()) - 1 - y) if flips else None)
        self._start = workshop.initial_x() if strategy.attack.kind == "shift_back" else None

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
        is_honest = self.strategy.attack.kind != "label_flip"
        return Note.of(update, self.client.name, attacker=True, with_vector=is_honest)

    def forge(self, update: Update, notes: Iterable[Note]) -> Reply:
        """`notes` are those of this round that arrived in time."""
        attack = self.strategy.attack
        known = sorted(notes, key=lambda note: note.client) if self.strategy.colludes else []
        attackers, cohort = max(1, sum(note.attacker for note in known)), update.task.cohort_size
        if attack.kind == "label_flip" or (attack.kind == "shift_back" and 2 * attackers <= cohort):
            return update.reply()
        if isinstance(attack, Alie):
            z = -attacks.alie_quantile(cohort, attackers) if attack.z == "auto" else attack.z
            forged = attacks.alie(self._with_spread(self._honest(update, known), update), z)
        elif isinstance(attack, Ipm):
            forged = attacks.ipm(self._honest(update, known), attack.scale)
        elif isinstance(attack, Plugin):
            honest = self._honest(update, known)
            forged = attack.call(honest, update.as_sent.double())
            if not isinstance(forged, Tensor) or forged.shape != honest.shape[1:]:
                raise InputError(f"{attack.name} must map an (h, d) and a (d,) tensor to a (d,) tensor.")
            forged = forged.detach().to(honest)
        elif attack.kind == "mimic":
            forged = self._honest(update, known)[0]
        elif attack.kind == "sign_flip":
            forged = -update.as_sent.double()
        else:
            forged = self._shift_back(update)
        return update.reply(_encode(forged, update))

    def _honest(self, update: Update, notes: list[Note]) -> Tensor:
        """The real honest vectors if it may and can see them; else the colluders'; else its own."""
        own = update.as_sent
        usable = [note for note in notes if len(note.vector) == 4 * len(own)]
        tapped = [note for note in usable if not note.attacker] if self.strategy.knowledge == "all" else []
        pool = tapped or [note for note in usable if note.attacker]
        if not pool:
            return own[None].double()
        return from_bytes([note.vector for note in pool], own.device).view(len(pool), -1).double()

    def _with_spread(self, honest: Tensor, update: Update) -> Tensor:
        """One vector of its own shows no deviation, so it draws more batches."""
        if len(honest) > 1 or not torch.equal(honest[0], update.as_sent.double()):
            return honest
        draws = [self.client.draw(update.task, update.point, f"estimate {i}")[0] for i in range(_EXTRA_DRAWS)]
        return torch.cat([honest, torch.stack([draw.as_sent for draw in draws]).double()])

    def _shift_back(self, update: Update) -> Tensor:
        assert self._start is not None
        point, codec = update.point, update.codec
        g = point.g if update.task.kind == pb.DIFFERENCE else None
        forged = attacks.shift_back(point.x, self._start, self.client.plan.method.lr, g)
        return forged[codec.mask(forged.device)] if isinstance(codec, Sparse) and codec.shared else forged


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
