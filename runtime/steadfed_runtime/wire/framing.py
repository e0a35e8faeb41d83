"""Splits payloads into frames, and joins them again without trusting the sender."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

from steadfed_core.errors import ProtocolError
from steadfed_core.vectors import Buffer as Buffer
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire import tap_pb2
from steadfed_runtime.wire.options import CHUNK_BYTES

VERSION = 1
GRPC_PREFIX_BYTES = 5  # what gRPC puts before each message

F = TypeVar("F", pb.Up, pb.Down, tap_pb2.TapFrame)


@dataclass(frozen=True)
class Task:
    """The payload comes in pieces, which all tasks of a round share."""

    head: pb.Task
    payload: Sequence[Buffer] = ()

    def frames(self) -> Iterator[bytes]:
        return frames(pb.Down(task=self.head), self.payload)


@dataclass(frozen=True)
class Reply:
    head: pb.Reply
    payload: Buffer = b""

    def frames(self) -> Iterator[bytes]:
        return frames(pb.Up(reply=self.head), [self.payload])


def frames(first: F, payload: Sequence[Buffer] = ()) -> Iterator[bytes]:
    """Serialised frames. Protobuf merges concatenated fields, so the data is copied only once."""
    head: bytes = first.SerializeToString()
    pending: list[Buffer] = []
    length = 0
    for piece in payload:
        rest = memoryview(piece)
        while rest:
            pending.append(rest[: CHUNK_BYTES - length])
            rest = rest[CHUNK_BYTES - length :]
            length += len(pending[-1])
            if length == CHUNK_BYTES:
                yield b"".join([head, _data_prefix(length), *pending])
                head, pending, length = b"", [], 0
    if head or length:
        yield b"".join([head, _data_prefix(length) if length else b"", *pending])


def message_bytes(first: F, size: int) -> int:
    """What `frames` gives for a payload of that size, with gRPC's prefixes."""
    whole, rest = divmod(size, CHUNK_BYTES)
    lengths = [CHUNK_BYTES] * whole + [rest] * (rest > 0)
    prefixes = GRPC_PREFIX_BYTES * max(1, len(lengths)) + sum(len(_data_prefix(length)) for length in lengths)
    return first.ByteSize() + prefixes + size


def _data_prefix(length: int) -> bytes:
    """The tag of the `data` field (15, length-delimited), and its length as a varint."""
    prefix = [15 << 3 | 2]
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length])


_WHOLE_CHUNK = _data_prefix(CHUNK_BYTES)


def split_payload(payload: Sequence[Buffer], size: int) -> tuple[bytes, list[Buffer]]:
    """The first `size` bytes, and the rest without copying it."""
    front = bytearray()
    rest: list[Buffer] = []
    for piece in payload:
        wanted = size - len(front)
        front += piece[:wanted]
        rest.append(memoryview(piece)[wanted:])
    return bytes(front), rest


def parse(kind: type[F], raw: bytes) -> F:
    try:
        return kind.FromString(raw)
    except (DecodeError, UnicodeDecodeError):
        raise ProtocolError("a frame could not be decoded") from None


@dataclass(frozen=True)
class Frame(Generic[F]):
    """A frame as it was received. Its data is in `data`, and need not be in `message`."""

    message: F
    data: Buffer

    @classmethod
    def parse(cls, kind: type[F], raw: bytes) -> "Frame[F]":
        """A whole chunk stays in `raw`, which saves two copies. Protobuf would merge the two parts just so."""
        if raw.endswith(_WHOLE_CHUNK, 0, -CHUNK_BYTES):
            with contextlib.suppress(ProtocolError):
                return cls(parse(kind, raw[: -CHUNK_BYTES - len(_WHOLE_CHUNK)]), memoryview(raw)[-CHUNK_BYTES:])
        message = parse(kind, raw)
        return cls(message, message.data)

    @property
    def head(self) -> str | None:
        """The name of the message that begins in it, if one does."""
        name: str | None = self.message.WhichOneof("head")
        return name


async def read_payload(
    first: Frame[F], size: int, read: Callable[[], Awaitable[Frame[F]]], put: Callable[[int, Buffer], None]
) -> None:
    """Hand the `size` bytes that begin in `first` to `put(offset, data)`. The caller bounds `size`."""
    offset, frame = 0, first
    while True:
        if len(frame.data) != min(CHUNK_BYTES, size - offset):
            raise ProtocolError("a payload's length is not the one that was announced")
        put(offset, frame.data)
        offset += len(frame.data)
        if offset == size:
            return
        frame = await read()
        if frame.head is not None:
            raise ProtocolError("a message began in the middle of a payload")


async def read_whole(first: Frame[F], size: int, read: Callable[[], Awaitable[Frame[F]]]) -> list[Buffer]:
    pieces: list[Buffer] = []
    await read_payload(first, size, read, lambda _, data: pieces.append(data))
    return pieces
