"""Frames a model once for a whole cohort."""

from collections.abc import Iterable, Sequence

from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Buffer, Task, frames
from steadfed_runtime.wire.options import CHUNK_BYTES

_FEWEST_BYTES, _MOST_BYTES = CHUNK_BYTES // 16, 16 * CHUNK_BYTES  # a larger one is framed as it leaves, to save memory


class Broadcast:
    """Keeps the frames of the last whole model. Only the first has a head, and clients often have the same."""

    def __init__(self) -> None:
        self._payload: Sequence[Buffer] = ()  # held, so that no other object gets a piece's id
        self._headless: list[bytes] = []
        self._head = self._first = b""

    def frames(self, task: Task) -> Iterable[bytes]:
        """The same as `task.frames()`."""
        if not task.head.model.vectors or task.head.scaling or not _FEWEST_BYTES <= task.head.size <= _MOST_BYTES:
            return task.frames()
        if list(map(id, task.payload)) != list(map(id, self._payload)):
            self._payload, self._headless, self._head = task.payload, list(frames(pb.Down(), task.payload)), b""
        if (head := pb.Down(task=task.head).SerializeToString()) != self._head:
            self._head, self._first = head, head + self._headless[0]
        return [self._first, *self._headless[1:]]
