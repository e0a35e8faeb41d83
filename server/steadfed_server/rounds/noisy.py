"""The exchanges that differ under `privacy`: two noisy summaries, and scores that say what was spent."""

from collections.abc import Callable, Generator
from typing import Any

from google.protobuf.json_format import MessageToDict

from steadfed_core import scaling
from steadfed_core.errors import RunError, listing
from steadfed_core.privacy import summaries
from steadfed_core.settings.federation import Federation, Plan
from steadfed_runtime import events
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_server.rounds.exchange import Exchange, Reason, Scores, Summaries
from steadfed_server.rounds.scale import promised_liars

_MOST_NOISE = 1e9


class NoisySummaries(Summaries):
    """Without `ranges` it asks for the counts in bins, and with them for the moments."""

    def __init__(self, federation: Federation, ranges: summaries.Table | None) -> None:
        super().__init__(federation.names, summaries.reply_bytes(federation.data, ranged=ranges is not None))
        self._ranges = b"" if ranges is None else scaling.pack(ranges)
        self._first_size = summaries.reply_bytes(federation.data, ranged=False)

    def task(self, name: str) -> Task:
        return Task(pb.Task(kind=pb.SUMMARY, cohort_size=self.asked, size=len(self._ranges)), [self._ranges])

    def _misplaced(self, name: str, head: pb.Reply) -> Reason | None:
        is_late = self._ranges and head.kind == pb.SUMMARY and head.size == self._first_size
        return Reason.LATE if is_late else super()._misplaced(name, head)

    @property
    def replies(self) -> list[bytes]:
        return [bytes(self.payloads[name]) for name in self.cohort if name in self.accepted]


Ask = Callable[[Callable[[Federation], NoisySummaries]], Generator[Exchange, None, NoisySummaries]]


def agree(federation: Federation, ask: Ask) -> Generator[Exchange, None, tuple[scaling.Summary, dict[str, Reason]]]:
    """The scaling, and who was rejected. `ask` completes an exchange, which it makes from the settings of the day."""
    schema, rejected = federation.data, dict[str, Reason]()
    if not (columns := summaries.measured(schema)):
        return summaries.unscaled(schema), rejected
    while (first := (yield from ask(lambda now: NoisySummaries(now, None)))).is_short:
        if not first.lacks_replies:
            raise RunError("most clients sent an invalid summary of their data, so it cannot be standardised.")
        events.warn("waiting", f"only {len(first.accepted)} clients have summarised their data; asking again")
    # Even an undefended run should not lose its scale to a fifth of the sites.
    f = max(promised_liars(federation), len(first.accepted) // 5)
    ranges, found = summaries.ranges_from(first.replies, schema, f)
    # After a crash the ranges may come out otherwise, and then the sites have no budget for them.
    second = yield from ask(lambda now: NoisySummaries(now, ranges))
    if lost := [column for column, is_found in zip(columns, found, strict=True) if not is_found]:
        names = [each.name for each in schema.inputs] or [f"input {index}" for index in range(schema.input_shape[0])]
        events.warn(
            "scale",
            f"no range stands out of the noise for {listing([*names, 'the target'][column] for column in lost)}, so "
            "it is not standardised. If its values are far from 1 in size, raise privacy.epsilon or give the scaling",
        )
    replies = [] if second.is_short else second.replies
    return summaries.combine(replies, schema, f, ranges, found), first.rejected | second.rejected


class NoisyScores(Scores):
    """Each has at most one metric, no loss, and the client's claim of what it has spent."""

    def __init__(self, plan: Plan, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert plan.privacy is not None
        self._budget, self._spent = plan.privacy, dict[str, dict[str, Any]]()

    def finish(self, name: str, head: pb.Reply) -> None:
        spent, budget = head.score.spent, self._budget
        figures = (spent.epsilon, budget.epsilon), (spent.noise_multiplier, _MOST_NOISE), (spent.sample_rate, 1)
        if not all(0 < figure <= most for figure, most in figures):
            self.settle(name, Reason.BAD_SCORE)
            return
        super().finish(name, head)
        self._spent[name] = MessageToDict(spent, preserving_proto_field_name=True) | {"steps": spent.steps}

    def claims(self) -> dict[str, Any]:
        spent = {name: self._spent[name] for name in self.cohort if name in self.accepted}
        return super().claims() | {"train_loss": {}, "privacy": spent}
