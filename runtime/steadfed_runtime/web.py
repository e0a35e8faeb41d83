"""A small read-only HTTP endpoint beside a role's event loop, for health checks and status."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit

from steadfed_core.errors import InputError
from steadfed_runtime.wire.options import Address

Page = Callable[[], tuple[str, bytes]]  # a content type, and the content

_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'"


class _Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own waits for a reverse DNS look-up

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A visitor who hangs up is no news."""


@contextlib.contextmanager
def serving(address: Address, pages: Mapping[str, Page]) -> Iterator[Address]:
    """Pages are made on the running loop, so /healthz answers only while that loop does."""
    loop = asyncio.get_running_loop()
    routes = {"/healthz": lambda: ("text/plain", b"ok\n"), **pages}

    async def make(page: Page) -> tuple[str, bytes]:
        return page()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            host = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
            if address.is_loopback and not Address(host, 0).is_loopback:
                self.send_error(HTTPStatus.FORBIDDEN)  # another site's name, rebound to this machine
            elif (page := routes.get(self.path.partition("?")[0])) is None:
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                kind, content = asyncio.run_coroutine_threadsafe(make(page), loop).result(self.timeout)
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(content)))
                self.send_header("Content-Security-Policy", _POLICY)
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(_Server):
        address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET

    try:
        server = Server((address.host, address.port), Handler)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}. Choose another with --status.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield Address(address.host, server.server_address[1])
        finally:
            server.shutdown()
