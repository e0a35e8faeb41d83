import contextlib
import os
import socket
import sys

import pytest

from steadfed_server.transport.meter import SocketFinder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_each_connection_is_found_without_a_listing_and_again_after_descriptors_are_reused(monkeypatch):
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    with socket.create_server(("127.0.0.1", 0)) as server:
        finder = SocketFinder(server.getsockname()[1])

        def join(count):
            with contextlib.ExitStack() as stack:
                for _ in range(count):
                    client = stack.enter_context(socket.create_connection(server.getsockname()))
                    stack.enter_context(server.accept()[0])
                    found = stack.enter_context(finder.duplicate(f"ipv4:127.0.0.1:{client.getsockname()[1]}"))
                    assert found.getpeername() == client.getsockname()

        join(60)
        assert len(listings) == 1
        join(60)
        assert finder.duplicate("ipv4:127.0.0.1:1") is None
