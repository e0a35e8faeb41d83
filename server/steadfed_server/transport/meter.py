"""Counts a connection's bytes. gRPC offers no count, so on Linux the kernel is asked."""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator
from urllib.parse import unquote

from steadfed_runtime.wire.framing import GRPC_PREFIX_BYTES

Peer = tuple[str, int]

# In struct tcp_info: bytes_acked, then bytes_received.
_COUNTS = struct.Struct("=120xQQ")
_AHEAD = 64  # this many descriptors in a row without a connection are taken for the end


class Socket:
    """A connection's socket, through a handle of our own, which keeps its counts readable after gRPC has closed it."""

    def __init__(self, handle: socket.socket, descriptor: int) -> None:
        self._handle = handle
        self.descriptors = [descriptor, handle.fileno()]  # gRPC's comes first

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
            super().__init__(handle, descriptor)
            self.descriptors, self._inode = [descriptor], os.fstat(handle.fileno()).st_ino

    @contextlib.contextmanager
    def held(self) -> Iterator[socket.socket]:
        with _duplicate(self.descriptors[0]) as handle:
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

    A new socket gets the lowest free descriptor. So it tries those that were last seen without a connection or whose
    stream has ended, and then those past the highest. Only if that fails does it look at them all.
    """

    def __init__(self, port: int) -> None:
        self._port = port
        self._descriptors: dict[Peer, int] = {}
        self._peers: dict[int, Peer] = {}
        self._likely: set[int] = set()
        self._unseen_from = 0

    def find(self, peer: str, roster: int) -> Socket | None:
        """It is borrowed if two descriptors for each client of the `roster` would come near the process's limit."""
        host, _, port = unquote(peer).partition(":")[2].rpartition(":")
        if sys.platform != "linux" or not port.isdecimal():
            return None
        wanted = (host.strip("[]").removeprefix("::ffff:"), int(port))
        for descriptor in self._candidates(wanted):
            if self._look_at(descriptor) != wanted:
                continue
            try:
                handle = _duplicate(descriptor)
            except OSError:
                return None
            if self._peer_at(handle.fileno()) != wanted:  # gRPC's threads may close and reuse it at any time
                handle.close()
            elif 3 * roster > os.sysconf("SC_OPEN_MAX"):
                return BorrowedSocket(handle, descriptor)
            else:
                self._peers[handle.fileno()] = wanted
                self._likely.discard(handle.fileno())
                return Socket(handle, descriptor)
        return None

    def ended(self, connection: Socket | None) -> None:
        """Its descriptors will soon be free."""
        self._likely.update(connection.descriptors if connection else ())

    def _candidates(self, wanted: Peer) -> Iterator[int]:
        if wanted in self._descriptors:
            yield self._descriptors[wanted]
        yield from sorted(self._likely)
        vacant = 0
        while vacant < _AHEAD:
            self._unseen_from += 1
            yield (descriptor := self._unseen_from - 1)
            vacant = 0 if descriptor in self._peers else vacant + 1
        self._unseen_from -= _AHEAD
        with contextlib.suppress(OSError):
            highest = max(map(int, os.listdir("/proc/self/fd")))  # noqa: PTH208
            self._unseen_from, self._likely = highest + 1, {each for each in self._likely if each <= highest}
            for descriptor in range(highest + 1):
                self._look_at(descriptor)
        if wanted in self._descriptors:
            yield self._descriptors[wanted]

    def _look_at(self, descriptor: int) -> Peer | None:
        found, before = self._peer_at(descriptor), self._peers.get(descriptor)
        if before is not None and before != found:
            del self._peers[descriptor]
            if self._descriptors.get(before) == descriptor:
                del self._descriptors[before]
        if found is None:
            self._likely.add(descriptor)
        elif found != before:
            self._peers[descriptor], self._descriptors[found] = found, descriptor
            self._likely.discard(descriptor)
        return found

    def _peer_at(self, descriptor: int) -> Peer | None:
        try:
            with _duplicate(descriptor) as candidate:
                peer, port = candidate.getpeername(), candidate.getsockname()[1]
                return (peer[0].removeprefix("::ffff:").partition("%")[0], peer[1]) if port == self._port else None
        except (OSError, AttributeError, IndexError, TypeError):
            return None
