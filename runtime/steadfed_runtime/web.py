"""A small read-only HTTP endpoint on a role's event loop, for health checks and status."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from http import HTTPStatus

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from steadfed_core.errors import InputError
from steadfed_runtime.wire.options import Address

Page = Callable[[], tuple[str, bytes]]  # a content type, and the content

_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'"
_LIMITS = {"idle_connection_timeout": 10, "body_timeout": 10, "max_buffer_size": 2**16}


@contextlib.asynccontextmanager
async def serving(address: Address, pages: Mapping[str, Page]) -> AsyncIterator[Address]:
    """Serves `pages` by path, and /healthz, which therefore answers only while the loop does.

    `pages` may change meanwhile.
    """
    own: dict[str, Page] = {"/healthz": lambda: ("text/plain", b"ok\n")}

    class Handler(RequestHandler):
        def prepare(self) -> None:
            if self.request.method != "GET":
                raise HTTPError(HTTPStatus.NOT_IMPLEMENTED)
            if address.is_loopback and not Address(self.request.host_name.strip("[]"), 0).is_loopback:
                raise HTTPError(HTTPStatus.FORBIDDEN)  # another site's name, rebound to this machine
            if self.request.path not in pages and self.request.path not in own:
                raise HTTPError(HTTPStatus.NOT_FOUND)

        def get(self) -> None:
            kind, content = (pages.get(self.request.path) or own[self.request.path])()
            self.set_header("Content-Type", kind)
            self.set_header("Content-Security-Policy", _POLICY)
            self.set_header("Cache-Control", "no-store")
            self.write(content)

    try:
        sockets = bind_sockets(address.port, address.host)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}. Choose another with --status.") from None
    server = HTTPServer(Application(default_handler_class=Handler, log_function=lambda _: None), **_LIMITS)
    server.add_sockets(sockets)
    try:
        yield Address(address.host, sockets[0].getsockname()[1])
    finally:
        server.stop()
        await server.close_all_connections()
