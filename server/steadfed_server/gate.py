"""Decides who a new stream is, and whether it may join."""

import grpc

from steadfed_core.errors import ProtocolError
from steadfed_core.wire import federation_pb2 as pb
from steadfed_core.wire.framing import VERSION
from steadfed_core.wire.streams import Context


class RefusedError(Exception):
    """The message is for the client's operator."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Gate:
    def __init__(self, names: list[str]) -> None:
        self._roster = frozenset(names)

    def admit(self, frame: pb.Up, context: Context) -> str:
        if frame.WhichOneof("head") != "hello":
            raise ProtocolError("a stream must begin with Hello")
        hello = frame.hello
        if hello.version != VERSION:
            raise RefusedError(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"the coordinator speaks protocol version {VERSION} and this client version {hello.version}. "
                "Install the same release of steadfed on both",
            )
        if hello.name not in self._roster:
            raise RefusedError(
                grpc.StatusCode.PERMISSION_DENIED,
                f"{hello.name[:60]!r} is not on the roster. Pass your roster name as --name",
            )
        return hello.name
