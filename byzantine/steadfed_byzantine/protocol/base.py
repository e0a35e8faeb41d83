"""What every attack on the protocol is."""

from typing import TYPE_CHECKING, Any, ClassVar

from steadfed_byzantine.attacks.base import Attack
from steadfed_runtime.wire import federation_pb2 as pb

if TYPE_CHECKING:
    from steadfed_byzantine.protocol.attacker import ProtocolAttacker


class ProtocolAttack(Attack):
    """It learns nothing, and misuses the stream instead."""

    needs_network: ClassVar[bool] = True
    reads: ClassVar[bool] = True  # whether it reads its tasks
    hangs_up: ClassVar[bool] = False  # whether it drops each connection, only to make another

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return []

    async def answer(self, peer: "ProtocolAttacker", task: pb.Task) -> None:
        """What it writes to `peer.stream` for a task. By default, nothing."""
