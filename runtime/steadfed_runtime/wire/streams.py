"""The few gRPC calls that every role makes. Frames cross gRPC as raw bytes, and are parsed by us."""

import asyncio
import socket
from typing import TYPE_CHECKING, Any

import grpc

from steadfed_core.errors import InputError
from steadfed_runtime.wire.options import Address

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[bytes, bytes]
    Call = grpc.aio.StreamStreamCall[bytes, bytes]
    Handlers = dict[str, grpc.RpcMethodHandler[bytes, bytes]]
else:
    Context = Call = Handlers = Any

SESSION = "/steadfed.Federation/Session"
TAP = "/steadfed.Tap/Post"
HUB = "steadfed.hub.Hub"
STUDY = "steadfed-study"  # the metadata that names a session's study at a hub

# What reading or writing raises once the other end has gone.
STREAM_ERRORS = (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError)


class StreamEndedError(Exception):
    pass


async def read_frame(stream: "Context | Call") -> bytes:
    try:
        raw = await stream.read()
    except STREAM_ERRORS:
        raise StreamEndedError from None
    if not isinstance(raw, bytes):
        raise StreamEndedError
    return raw


def bind(server: grpc.aio.Server, address: Address, credentials: grpc.ServerCredentials | None) -> Address:
    """The address with the port that was bound, which differs if 0 was asked for."""
    try:
        if credentials is None:
            return Address(address.host, server.add_insecure_port(str(address)))
        return Address(address.host, server.add_secure_port(str(address), credentials))
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address}: the port is taken, or the address is not one of {socket.gethostname()}'s. "
            "Choose another with --listen."
        ) from None
