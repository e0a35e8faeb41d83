import contextlib
import os
import socket
import sys

import pytest

from steadfed_server.transport.meter import Meter, SocketFinder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def peer(client):
    return f"ipv4:127.0.0.1:{client.getsockname()[1]}"


def test_each_connection_is_found_without_a_listing_and_again_after_descriptors_are_reused(monkeypatch):
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    with socket.create_server(("127.0.0.1", 0)) as server:
        finder = SocketFinder(server.getsockname()[1])

        def join(count, *, tells):
            with contextlib.ExitStack() as stack:
                for _ in range(count):
                    client = stack.enter_context(socket.create_connection(server.getsockname()))
                    stack.enter_context(server.accept()[0])
                    stack.callback((found := finder.find(peer(client), roster=1)).close)
                    if tells:
                        stack.callback(finder.ended, found)
                    with found.held() as handle:
                        assert handle.getpeername() == client.getsockname()

        join(60, tells=True)
        join(60, tells=False)
        assert len(listings) <= 1  # if this process holds many other files
        join(60, tells=False)
        assert finder.find("ipv4:127.0.0.1:1", roster=1) is None


def test_a_large_roster_is_metered_without_descriptors_and_a_reused_one_is_left_alone():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        server.accept()[0] as ours,
    ):
        client.sendall(bytes(100))
        ours.recv(100, socket.MSG_WAITALL)
        before, descriptor = os.listdir("/proc/self/fd"), ours.fileno()  # noqa: PTH208
        meter = Meter(SocketFinder(server.getsockname()[1]).find(peer(client), roster=2**40))
        assert len(os.listdir("/proc/self/fd")) <= len(before)  # noqa: PTH208
        assert meter.take() == (100, 0)
        near, far = socket.socketpair()
        os.dup2(near.fileno(), descriptor)
        with near, far:
            meter.saw_up(bytes(20))
            assert meter.take() == (25, 0)
            meter.sever()
            far.sendall(b"alive")
            assert near.recv(5) == b"alive"
