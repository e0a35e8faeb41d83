"""Decides who a new stream is, and whether it may join."""

import time

import grpc
from cryptography import x509

from steadfed_core.errors import ProtocolError
from steadfed_runtime import identity
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import VERSION
from steadfed_runtime.wire.streams import Context
from steadfed_server.transport.trust import Trust

# Each identity may open this many streams at once, and then one every so often.
STREAM_BURST = 10
SECONDS_PER_STREAM = 0.5

OFF_THE_ROSTER = "it has been taken off the roster"

_DENIED = grpc.StatusCode.PERMISSION_DENIED


class RefusedError(Exception):
    """The message is for the client's operator."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Gate:
    """With `trust`, the certificate is the identity. Without, a client is who it says it is."""

    def __init__(self, names: list[str], trust: Trust | None) -> None:
        self._trust = trust
        self._busy_until = dict.fromkeys(names, 0.0)

    def set_roster(self, names: list[str]) -> None:
        self._busy_until = {name: self._busy_until.get(name, 0.0) for name in names}

    def screen(self, context: Context) -> x509.Certificate | None:
        """Before anything is read, so that a stream which says nothing is limited too."""
        if self._trust is None:
            return None
        (pem,) = context.auth_context()["x509_pem_cert"]
        certificate = x509.load_pem_x509_certificate(pem)
        self.recheck(certificate)
        self._count(identity.site_of(certificate) or "", "Ask the coordinator's operator to add it")
        return certificate

    def recheck(self, certificate: x509.Certificate | None) -> None:
        if self._trust is not None and certificate is not None and (reason := self._trust.objection(certificate)):
            raise RefusedError(_DENIED, f"its certificate {reason}. Ask the federation's authority for a new one")

    def admit(self, frame: pb.Up, certificate: x509.Certificate | None) -> str:
        if frame.WhichOneof("head") != "hello":
            raise ProtocolError("a stream must begin with Hello")
        hello = frame.hello
        if hello.version != VERSION:
            raise RefusedError(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"the coordinator speaks protocol version {VERSION} and this client version {hello.version}. "
                "Install the same release of steadfed on both",
            )
        if certificate is None:
            self._count(hello.name, "Pass your roster name as --name")
        elif hello.name != identity.site_of(certificate):
            raise RefusedError(_DENIED, f"its certificate is that of {identity.site_of(certificate)!r}")
        elif hello.name not in self._busy_until:
            raise RefusedError(_DENIED, OFF_THE_ROSTER)
        return hello.name

    def _count(self, name: str, advice: str) -> None:
        if name not in self._busy_until:
            raise RefusedError(_DENIED, f"{name[:60]!r} is not on the roster. {advice}")
        now = time.monotonic()
        busy_until = max(now, self._busy_until[name]) + SECONDS_PER_STREAM
        if busy_until - now > STREAM_BURST * SECONDS_PER_STREAM:
            raise RefusedError(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many connections; try again later")
        self._busy_until[name] = busy_until
