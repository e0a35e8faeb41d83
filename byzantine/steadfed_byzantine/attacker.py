"""A client whose replies are replaced. It opens no socket; both transports drive it."""

from functools import partial

import numpy as np
from torch import Tensor

from steadfed_byzantine.collusion.coalition import Coalition
from steadfed_byzantine.collusion.observations import Observations
from steadfed_byzantine.collusion.view import RoundView
from steadfed_byzantine.postponing import PostponingClient, PromisedNote
from steadfed_core import scaling
from steadfed_core.errors import InputError
from steadfed_core.problems import Problem
from steadfed_core.vectors import FLOAT32_MAX
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer, Reply, Task
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Update
from steadfed_worker.site import Disclosure, Site
from steadfed_worker.transport.tap import Note

_INVENTED_ROWS = 256


class Attacker:
    """In a run with no checkpoints it puts off its honest work, unless other `threads` may read its notes."""

    def __init__(self, site: Site, resources: SharedResources, coalition: Coalition, *, threads: bool = False) -> None:
        self.strategy = strategy = coalition.strategies[site.name]
        schema, attack = resources.plan.data, strategy.attack
        if problem := strategy.unfit_for(schema):
            raise InputError(problem)
        rows = None if site.data is not None else (_invent(resources.plan.problem),) * 2
        self.client = PostponingClient(site, resources, rows, partial(attack.poison, schema))
        # Checkpoints, a head that takes steps and a backbone's buffers each need every round's work.
        if not (threads or site.resumable or resources.plan.model.head.is_carried or resources.shared.local):
            self.client.backlog = coalition.backlog
        self._coalition, self._own = coalition, Observations(strategy.rounds_kept)
        self._told = Disclosure(vector=not attack.poisons, context=strategy.reads_context)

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
        may_wait = self.client.backlog is not None and self._coalition.knows_all and self._told.vector
        if may_wait and self.strategy.colludes and (heard := self._coalition.observations.overheard(update.task.round)):
            return PromisedNote(update, self.client.name, heard)
        return Note.of(update, self.client, self._told, attacker=True)

    def forge(self, update: Update, observations: Observations | None) -> Reply:
        """`observations` has the notes that arrived in time, its own among them unless the round is long gone."""
        strategy, forgery, name = self.strategy, self.strategy.forgery, self.client.name
        if observations is None or not strategy.colludes or not observations.has_vector(update.task.round, name):
            (observations := self._own).post(self.note(update))
        target, memory = self._coalition.target, self._coalition.memory
        now = RoundView(self.client, update, observations, strategy.knowledge, target, memory)
        if forgery is not None and strategy.attack.is_moment(now) and forgery.is_moment(now):
            return update.reply(_encode(now.forged(forgery), update))
        # An empty reply is dropped as silence is, without costing the experiment a deadline.
        return update.reply(b"" if strategy.attack.declines else None)


def _encode(forged: Tensor, update: Update) -> Buffer:
    """Kept finite, since an attacker gains nothing from being rejected. Encoding may lengthen it d times."""
    limit = 0.99 * FLOAT32_MAX / (1 if update.codec.is_plain else len(update.point.x))
    return update.codec.encode_as_decoded(forged.nan_to_num(0.0).clamp(-limit, limit), update.seed)


def _invent(problem: Problem) -> Rows:
    """Noise that fits the schema, for an adversary that was given no data."""
    rng, known = np.random.default_rng(0), problem.schema.scaling
    x = rng.normal(size=(_INVENTED_ROWS, *problem.schema.input_shape))
    if known is not None:
        x = (x.swapaxes(1, -1) * known.deviation + known.mean).swapaxes(1, -1)
    return Rows(x, problem.invented(len(x), rng))
