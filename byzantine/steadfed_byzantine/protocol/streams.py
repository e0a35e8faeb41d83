"""Attacks on the stream itself: its frames, its pace and its connections."""

import asyncio
from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.protocol.base import ProtocolAttack
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.options import CHUNK_BYTES

if TYPE_CHECKING:
    from steadfed_byzantine.protocol.attacker import ProtocolAttacker

_BURST = 64


@final
class Silent(ProtocolAttack):
    """Reads its tasks, and never answers."""

    kind: Literal["silent"] = "silent"


@final
class NeverRead(ProtocolAttack):
    """Joins, and then reads nothing."""

    kind: Literal["never_read"] = "never_read"
    reads: ClassVar[bool] = False


@final
class ReconnectFlood(ProtocolAttack):
    """Hangs up at its first task, and from then on as soon as it has joined."""

    kind: Literal["reconnect_flood"] = "reconnect_flood"
    hangs_up: ClassVar[bool] = True


@final
class Oversized(ProtocolAttack):
    """By turns announces an exabyte, and sends one frame that is too large."""

    kind: Literal["oversized"] = "oversized"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        peer.turn += 1
        head = pb.Reply(round=task.round, kind=task.kind, size=2**60)
        data = bytes(CHUNK_BYTES if peer.turn % 2 else 32 * CHUNK_BYTES)
        await peer.stream.write([pb.Up(reply=head, data=data).SerializeToString()])


@final
class Endless(ProtocolAttack):
    """Sends a valid reply, and then data until the stream is closed."""

    kind: Literal["endless"] = "endless"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        await peer.stream.write(peer.valid(task).frames())
        more = pb.Up(data=bytes(CHUNK_BYTES)).SerializeToString()
        while not peer.stream.call.done():
            await peer.stream.write([more])
            await asyncio.sleep(0)


@final
class Trickle(ProtocolAttack):
    """Takes more than a deadline for each frame of a valid reply. A slow link profile trickles the bytes as well."""

    kind: Literal["trickle"] = "trickle"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        for frame in peer.valid(task).frames():
            await asyncio.sleep(1.2 * peer.plan.deadline)
            await peer.stream.write([frame])


@final
class Garbage(ProtocolAttack):
    """Sends random frames."""

    kind: Literal["garbage"] = "garbage"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        await peer.stream.write([peer.rng.randbytes(peer.rng.randrange(2000)) for _ in range(_BURST)])


@final
class AbsurdNames(ProtocolAttack):
    """Answers, and tries to join a second time under a name that is none."""

    kind: Literal["absurd_names"] = "absurd_names"

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        name = peer.rng.choice(["", "x" * 10**6, "../../etc", "<script>", "a\nb\0\x1b[2J", peer.name + " "])
        await peer.join_again(name)
        await peer.stream.write(peer.valid(task).frames())
