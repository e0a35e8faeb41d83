"""Attacks that send replies which the coordinator must reject."""

import math
from typing import TYPE_CHECKING, Literal, final

from steadfed_byzantine.protocol.base import ProtocolAttack
from steadfed_runtime.wire import federation_pb2 as pb

if TYPE_CHECKING:
    from steadfed_byzantine.protocol.attacker import ProtocolAttacker

_BURST = 64


@final
class NotFinite(ProtocolAttack):
    """Sends NaN or infinity."""

    kind: Literal["not_finite"] = "not_finite"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        await peer.stream.write(peer.valid(task, peer.rng.choice([math.nan, math.inf])).frames())


@final
class WrongLength(ProtocolAttack):
    """Sends four bytes too many."""

    kind: Literal["wrong_length"] = "wrong_length"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        await peer.stream.write(peer.valid(task, extra=4).frames())


@final
class Replay(ProtocolAttack):
    """Sends its last reply again, and then the new one twice."""

    kind: Literal["replay"] = "replay"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        new = peer.valid(task)
        for reply in (peer.last or new, new, new):
            await peer.stream.write(reply.frames())
        peer.last = new


@final
class Unsolicited(ProtocolAttack):
    """Answers rounds that have not begun."""

    kind: Literal["unsolicited"] = "unsolicited"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        for ahead in range(1, _BURST):
            reply = peer.valid(task)
            reply.head.round += ahead
            await peer.stream.write(reply.frames())


@final
class AbsurdMetrics(ProtocolAttack):
    """Claims impossible scores."""

    kind: Literal["absurd_metrics"] = "absurd_metrics"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        reply = peer.valid(task)
        reply.head.score.metric = peer.rng.choice([-1.0, 1e308, math.nan])
        reply.head.score.train_loss = peer.rng.choice([-1e308, 1e308, math.inf])
        await peer.stream.write(reply.frames())
