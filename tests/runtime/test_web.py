import asyncio
import socket
from http.client import HTTPConnection

import pytest

from steadfed import InputError
from steadfed_runtime import web
from steadfed_runtime.process import run_loop
from steadfed_runtime.wire.options import Address

LOOPBACK = Address("127.0.0.1", 0)


def ask(path, method="GET", **headers):
    """The status, headers and body of the answer."""

    def visit(address):
        connection = HTTPConnection(str(address), timeout=30)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()

    async def main():
        async with web.serving(LOOPBACK, {"/page": lambda: ("text/x-test", b"content")}) as address:
            with socket.create_connection((address.host, address.port)):  # a visitor who says nothing holds nobody up
                return await asyncio.to_thread(visit, address)

    return run_loop(main())


def test_a_page_comes_with_its_type_and_a_strict_policy():
    status, headers, body = ask("/page?refresh=1")
    assert (status, body, headers["Content-Type"], headers["Cache-Control"]) == (
        200,
        b"content",
        "text/x-test",
        "no-store",
    )
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize(
    ("path", "method", "status"), [("/healthz", "GET", 200), ("/x", "GET", 404), ("/page", "POST", 501)]
)
def test_only_its_routes_answer_and_only_to_get(capfd, path, method, status):
    assert ask(path, method)[0] == status
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:80", 200),
        ("[::1]:80", 200),
        ("127.0.0.1", 200),
        ("rebound.example", 403),
        ("localhost.example", 403),
    ],
)
def test_on_loopback_it_answers_to_no_other_name(host, status):
    assert ask("/page", Host=host)[0] == status


def test_a_port_in_use_is_explained():
    async def main():
        async with web.serving(LOOPBACK, {}) as taken:
            with pytest.raises(InputError, match=f"cannot listen on {taken}: [A-Za-z ]+\\. Choose another with --x"):
                taken.check_free("--x")
            async with web.serving(taken, {}):
                pass

    with pytest.raises(InputError, match=r"cannot listen on .* --status"):
        run_loop(main())
