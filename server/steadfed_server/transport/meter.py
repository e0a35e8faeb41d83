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


class Socket:
    """A connection's socket, through a handle of our own, which keeps its counts readable after gRPC has closed it."""

    def __init__(self, handle: socket.socket) -> None:
        self._handle = handle

    @contextlib.contextmanager
    def held(self) -> Iterator[socket.socket]:
        """Raises OSError once it is gone."""
        yield self._handle

    def close(self) -> None:
        self._handle.close()


class BorrowedSocket(Socket):
    """For when descriptors are scarce: it keeps none, and knows gRPC's by its inode."""

    def __init__(self, handle: socket.socket, descriptor: int) -> None:
        with handle:
            super().__init__(handle)
            self._descriptor, self._inode = descriptor, os.fstat(handle.fileno()).st_ino

    @contextlib.contextmanager
    def held(self) -> Iterator[socket.socket]:
        with _duplicate(self._descriptor) as handle:
            if os.fstat(handle.fileno()).st_ino != self._inode:
                raise OSError("the descriptor has been reused")
            yield handle


def _duplicate(descriptor: int) -> socket.socket:
    copy = os.dup(descriptor)
    try:
        return socket.socket(socket.AF_INET6, socket.SOCK_STREAM, 0, copy)
    except OSError:
        os.close(copy)
        raise


class Meter:
    """TCP payload, with HTTP/2 and TLS; or, where the kernel does not say, gRPC messages only."""

    def __init__(self, connection: Socket | None) -> None:
        self._connection = connection
        self._messages = [0, 0]  # since the last `take`
        self._taken = (0, 0)
        self.exact = (self._from_kernel() or (0, 0))[0] > 0

    def saw_up(self, frame: bytes) -> None:
        self._messages[0] += len(frame) + GRPC_PREFIX_BYTES

    def saw_down(self, frame: bytes) -> None:
        self._messages[1] += len(frame) + GRPC_PREFIX_BYTES

    def _from_kernel(self) -> tuple[int, int] | None:
        if sys.platform == "linux" and self._connection is not None:
            with contextlib.suppress(OSError, struct.error), self._connection.held() as handle:
                down, up = _COUNTS.unpack(handle.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTS.size))
                return up, down
        return None

    def take(self) -> tuple[int, int]:
        """Bytes up and down since the last call."""
        (up, down), messages, self._messages = self._taken, self._messages, [0, 0]
        self._taken = (self.exact and self._from_kernel()) or (up + messages[0], down + messages[1])
        return self._taken[0] - up, self._taken[1] - down

    def sever(self) -> None:
        """Cut the connection, which also frees what gRPC still buffers for a peer that does not read."""
        if self._connection is not None:
            with contextlib.suppress(OSError), self._connection.held() as handle:
                handle.shutdown(socket.SHUT_RDWR)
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

    def find(self, peer: str, roster: int) -> Socket | None:
        """It is borrowed if two descriptors for each client of the `roster` would come near the process's limit."""
        host, _, port = unquote(peer).partition(":")[2].rpartition(":")
        if sys.platform != "linux" or not port.isdecimal():
            return None
        wanted = (host.strip("[]").removeprefix("::ffff:"), int(port))
        for descriptor in self._candidates(wanted):
            if (found := self._open(descriptor, wanted)) is not None:
                is_scarce = 3 * roster > os.sysconf("SC_OPEN_MAX")
                return BorrowedSocket(found, descriptor) if is_scarce else Socket(found)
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
            candidate = _duplicate(descriptor)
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
