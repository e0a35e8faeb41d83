"""One task for each client of a cohort, and the checks on what comes back. No I/O.

A transport sends `task(name)`, and passes each reply through `admit`, `write` and `finish`.
"""

import math
from collections.abc import Callable, Mapping
from enum import StrEnum
from itertools import starmap
from typing import Any

import torch
from torch import Tensor

from steadfed_core import scaling
from steadfed_core.compressors.base import Codec
from steadfed_core.metrics.base import ABSURD_SCORE, Metric
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer, Reply, Task
from steadfed_server.rounds.landing import Landing

Traffic = dict[str, tuple[int, int]]  # bytes up and down, by client


class Reason(StrEnum):
    LATE = "late"
    REPEATED = "repeated"
    UNSOLICITED = "unsolicited"
    WRONG_LENGTH = "wrong_length"
    NOT_FINITE = "not_finite"
    BAD_SCORE = "bad_score"
    MALFORMED = "malformed"
    SPENT = "spent"  # its privacy budget allows no more answers


class Exchange:
    def __init__(
        self, round_number: int, kind: pb.Kind, cohort: list[str], quorum: int, make_task: Callable[[str, bool], Task]
    ) -> None:
        self.round = round_number
        self.kind = kind
        self.cohort = cohort
        self.quorum = quorum
        self.attendance = 0  # with fewer of the roster present, a transport waits for the quorum
        self.enough = quorum  # with fewer replies, it waits even for the slow
        self.asked = len(cohort)  # a transport lowers it if it skips clients that it knows to be gone
        self.pending = set(cohort)
        self.accepted: set[str] = set()
        self.rejected: dict[str, Reason] = {}
        self.traffic: Traffic = {}
        self.seconds: dict[str, float] = {}  # that each reply took
        self.left_behind: list[str] = []  # the slow, whom the transport did not wait for
        self._members = frozenset(cohort)
        self._make_task = make_task
        self._resent: set[str] = set()

    @property
    def reply_size(self) -> int:
        return 0

    @property
    def missing(self) -> list[str]:
        return [name for name in self.cohort if name in self.pending]

    @property
    def refused(self) -> frozenset[str]:
        """Those who used their turn on a reply that was rejected."""
        return self._members - self.pending - self.accepted

    @property
    def is_short(self) -> bool:
        return len(self.accepted) < self.quorum

    @property
    def lacks_replies(self) -> bool:
        """Whether it is short of its quorum, and those who have yet to answer could make that up."""
        return len(self.accepted) < self.quorum <= len(self.accepted) + len(self.pending)

    def task(self, name: str) -> Task:
        task = self._make_task(name, name in self._resent)
        task.head.cohort_size = self.asked
        return task

    def grant_resend(self, name: str, head: pb.Reply) -> bool:
        """Whether this reply asks for the whole model, and may have it: once in an exchange."""
        if not head.resend or self._misplaced(name, head) or name in self._resent:
            return False
        self._resent.add(name)
        return True

    def admit(self, name: str, head: pb.Reply) -> bool:
        """Whether the reply's payload is wanted. If not, the reason is recorded."""
        if reason := self._misplaced(name, head):
            self.rejected.setdefault(name, reason)
        elif head.spent:
            self.settle(name, reason := Reason.SPENT)
        elif head.resend or head.size != self.reply_size:
            self.settle(name, reason := Reason.MALFORMED if head.resend else Reason.WRONG_LENGTH)
        return reason is None

    def _misplaced(self, name: str, head: pb.Reply) -> Reason | None:
        if (head.round, head.kind) != (self.round, self.kind):
            earlier = head.round < self.round or (head.round == self.round and self.kind in (pb.EVALUATE, pb.FINAL))
            return Reason.LATE if earlier else Reason.UNSOLICITED
        if name not in self._members:
            return Reason.UNSOLICITED
        return None if name in self.pending else Reason.REPEATED

    def write(self, name: str, offset: int, data: Buffer) -> None:
        """Part of an admitted reply's payload. A reply without one has nothing to keep."""

    def finish(self, name: str, head: pb.Reply) -> None:
        raise NotImplementedError

    def settle(self, name: str, reason: Reason | None) -> None:
        """The client has had its one turn."""
        self.pending.remove(name)
        if reason is None:
            self.accepted.add(name)
        else:
            self.rejected[name] = reason

    def deliver(self, name: str, reply: Reply) -> None:
        """A reply that arrives in one piece."""
        if not self.admit(name, reply.head):
            return
        if len(reply.payload) != reply.head.size:
            self.settle(name, Reason.WRONG_LENGTH)
            return
        self.write(name, 0, reply.payload)
        self.finish(name, reply.head)


class Updates(Exchange):
    """Replies land in their client's row of one matrix, so the order of arrival does not matter."""

    def __init__(
        self,
        round_number: int,
        kind: pb.Kind,
        codecs: Mapping[str, Codec],
        quorum: int,
        make_task: Callable[[str, bool], Task],
        landing: Landing | None = None,
    ) -> None:
        super().__init__(round_number, kind, list(codecs), quorum, make_task)
        self._codecs = codecs
        self._row = {name: row for row, name in enumerate(codecs)}
        self._payloads = (landing or Landing()).rows(len(codecs), self.reply_size)

    @property
    def reply_size(self) -> int:
        return self._codecs[self.cohort[0]].size

    def write(self, name: str, offset: int, data: Buffer) -> None:
        self._payloads[self._row[name], offset : offset + len(data)] = memoryview(data)

    def finish(self, name: str, head: pb.Reply) -> None:
        codec, payload = self._codecs[name], self._payloads[self._row[name]]
        if not codec.is_well_formed(payload):
            self.settle(name, Reason.MALFORMED)
        else:
            self.settle(name, None if codec.is_finite(payload) else Reason.NOT_FINITE)

    def take_vectors(self, at_least: int, device: torch.device) -> tuple[list[str], Tensor]:
        """The accepted clients and their vectors, with zero rows up to `at_least`. Call it once."""
        names = [name for name in self.cohort if name in self.accepted]
        payloads, self._payloads = self._payloads, self._payloads[:0].copy()
        for row, name in enumerate(names):
            if row != self._row[name]:
                payloads[row] = payloads[self._row[name]]
        payloads = payloads[: max(len(names), at_least)]
        payloads[len(names) :] = 0
        if self._codecs[names[0]].is_plain:
            return names, torch.from_numpy(payloads.view("<f4")).to(device)
        first = self._codecs[names[0]].decode(payloads[0], device)
        vectors = first.new_zeros(len(payloads), len(first))
        for row, name in enumerate(names):
            vectors[row] = self._codecs[name].decode(payloads[row], device) if row else first
        return names, vectors


class Scores(Exchange):
    """Each client's claims about its own test rows. They are checked only for being possible."""

    def __init__(
        self,
        round_number: int,
        kind: pb.Kind,
        roster: list[str],
        metrics: list[Metric],
        make_task: Callable[[str, bool], Task],
        quorum: int = 0,
    ) -> None:
        super().__init__(round_number, kind, roster, quorum, make_task)
        self._headline, self._bounds = metrics[0].name, {metric.name: metric.bounds for metric in metrics}
        self._scores: dict[str, tuple[dict[str, float], dict[str, float], float]] = {}
        self.validation_losses: dict[str, float] = {}

    def finish(self, name: str, head: pb.Reply) -> None:
        score = head.score
        found = dict(score.others) | ({self._headline: score.metric} if score.HasField("metric") else {})
        claims = [*found.items(), *score.constant.items()]
        losses = [score.train_loss, score.validation_loss]
        is_possible = all(0 <= loss <= ABSURD_SCORE for loss in losses) and all(starmap(self._fits, claims))
        if not all(map(math.isfinite, [*losses, *(value for _, value in claims)])):
            self.settle(name, Reason.NOT_FINITE)
        elif head.HasField("score") and is_possible:
            self._scores[name] = found, dict(score.constant), score.train_loss
            if score.HasField("validation_loss"):
                self.validation_losses[name] = score.validation_loss
            self.settle(name, None)
        else:
            self.settle(name, Reason.BAD_SCORE)

    def _fits(self, metric: str, value: float) -> bool:
        return metric in self._bounds and self._bounds[metric][0] <= value <= self._bounds[metric][1]

    def claims(self) -> dict[str, Any]:
        """As in evaluations.jsonl: by client, in the roster's order."""
        scores = {name: self._scores[name] for name in self.cohort if name in self._scores}

        def by_metric(claimed: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
            return {key: {name: own[key] for name, own in claimed.items() if key in own} for key in self._bounds}

        metrics = by_metric({name: found for name, (found, _, _) in scores.items()})
        return {
            "metric": metrics[self._headline],
            "train_loss": {name: loss for name, (_, _, loss) in scores.items()},
            "metrics": metrics,
            "constant": by_metric({name: constant for name, (_, constant, _) in scores.items()}),
            **({"validation_loss": dict(sorted(self.validation_losses.items()))} if self.validation_losses else {}),
        }


class Summaries(Exchange):
    def __init__(self, roster: list[str], size: int, at_least: int = 0) -> None:
        quorum = min(len(roster), max(len(roster) // 2 + 1, at_least))
        super().__init__(0, pb.SUMMARY, roster, quorum, lambda *_: Task(pb.Task(kind=pb.SUMMARY)))
        self._size = size
        self.payloads: dict[str, bytearray] = {}

    @property
    def reply_size(self) -> int:
        return self._size

    def write(self, name: str, offset: int, data: Buffer) -> None:
        self.payloads.setdefault(name, bytearray())[offset:] = data

    def finish(self, name: str, head: pb.Reply) -> None:
        self.settle(name, None if scaling.is_valid(scaling.unpack(self.payloads[name])) else Reason.NOT_FINITE)
