"""Counts a connection's bytes. gRPC offers no count, so on Linux the kernel is asked."""

import contextlib
import os
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from urllib.parse import unquote

from steadfed_runtime.wire.framing import GRPC_PREFIX_BYTES

Peer = tuple[str, int]

# In struct tcp_info: bytes_acked, then bytes_received.
_COUNTS = struct.Struct("=120xQQ")
_AHEAD = 256  # descriptors past the highest open one, where the next connections will land


class Meter:
    """TCP payload, with HTTP/2 and TLS; or, where the kernel does not say, gRPC messages only."""

    def __init__(self, connection: socket.socket | None) -> None:
        self._connection = connection
        self._messages = [0, 0]
        self._taken = (0, 0)
        self.exact = connection is not None and self._from_kernel()[0] > 0

    def saw_up(self, frame: bytes) -> None:
        self._messages[0] += len(frame) + GRPC_PREFIX_BYTES

    def saw_down(self, frame: bytes) -> None:
        self._messages[1] += len(frame) + GRPC_PREFIX_BYTES

    def _from_kernel(self) -> tuple[int, int]:
        if sys.platform == "linux" and self._connection is not None:
            with contextlib.suppress(OSError, struct.error):
                down, up = _COUNTS.unpack(
                    self._connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTS.size)
                )
                return up, down
        return self._taken

    def take(self) -> tuple[int, int]:
        """Bytes up and down since the last call."""
        before = self._taken
        self._taken = self._from_kernel() if self.exact else (self._messages[0], self._messages[1])
        return self._taken[0] - before[0], self._taken[1] - before[1]

    def sever(self) -> None:
        """Cut the connection, which also frees what gRPC still buffers for a peer that does not read."""
        if self._connection is not None:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
            self._connection.close()
            self._connection = None


class SocketFinder:
    """Finds the socket behind a gRPC peer among this process's open files.

    A new socket gets the lowest free descriptor, so it tries the few that it has not seen a connection at. Only if
    that fails does it list them all.
    """

    def __init__(self, port: int) -> None:
        self._port = port
        self._descriptors: dict[Peer, int] = {}
        self._seen: set[int] = set()
        self._unseen: set[int] = set()

    def duplicate(self, peer: str) -> socket.socket | None:
        """A handle of our own, which keeps the counts readable after gRPC closes the connection."""
        host, _, port = unquote(peer).partition(":")[2].rpartition(":")
        if sys.platform != "linux" or not port.isdecimal():
            return None
        wanted = (host.strip("[]").removeprefix("::ffff:"), int(port))
        for descriptor in self._candidates(wanted):
            if (found := self._open(descriptor, wanted)) is not None:
                return found
        return None

    def _candidates(self, wanted: Peer) -> Iterator[int]:
        if wanted in self._descriptors:
            yield self._descriptors[wanted]
        yield from sorted(self._unseen)
        try:
            everything = set(map(int, os.listdir("/proc/self/fd")))  # noqa: PTH208
        except OSError:
            return
        self._seen &= everything
        self._unseen = set(range(max(everything) + _AHEAD)) - self._seen
        self._descriptors = {address: number for address, number in self._descriptors.items() if number in self._seen}
        # Descriptors are reused, so those seen before come last rather than never.
        yield from [*sorted(everything - self._seen), *self._seen]

    def _open(self, descriptor: int, wanted: Peer) -> socket.socket | None:
        try:
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                return None
            candidate = socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM)
        except OSError:
            return None
        with contextlib.suppress(OSError, AttributeError, IndexError, TypeError):
            peer = candidate.getpeername()
            if candidate.getsockname()[1] == self._port:
                address = (peer[0].removeprefix("::ffff:").partition("%")[0], peer[1])
                self._descriptors[address] = descriptor
                self._seen.add(descriptor)
                self._unseen.discard(descriptor)
                if address == wanted:
                    return candidate
        candidate.close()
        return None
