"""The HTTP proxy that the environment names, for gRPC and for plain sockets alike.

gRPC would read some of these variables itself, but it ignores upper-case names, a value with no scheme and
`no_proxy=*`, all in silence. So the choice is made here, and handed to it.
"""

import base64
import contextlib
import functools
import http.client
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

from steadfed_core.errors import InputError
from steadfed_runtime import events

if TYPE_CHECKING:
    from steadfed_runtime.wire.options import Address

# Of each list, the first that is set decides, even if it is empty.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY")
_EXEMPTING_VARIABLES = ("no_grpc_proxy", "no_proxy", "NO_PROXY")
_ANSWER = re.compile(r"HTTP proxy returned response code (\d+)")  # in gRPC's account of a failure


@dataclass(frozen=True)
class Proxy:
    variable: str
    host: str
    port: int
    login: str = field(repr=False)  # USER:PASSWORD, or empty

    def __str__(self) -> str:
        return f"the proxy {self._place} from {self.variable}"

    @property
    def _place(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{quote(self.login, safe=':')}@{self._place}" if self.login else f"http://{self._place}"

    def tunnel(self, server: "Address", seconds: float) -> socket.socket:
        lines = [f"CONNECT {server} HTTP/1.1", f"Host: {server}"]
        if self.login:
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(self.login.encode()).decode()}")
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.create_connection((self.host, self.port), seconds))
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            # Unbuffered, unlike http.client's own tunnel, since a gRPC server speaks first.
            answer: Any = on_failure.enter_context(connection.makefile("rb", buffering=0))
            if not re.match(rb"HTTP/1\.\d 2\d\d", answer.readline(2**10)):
                raise ConnectionRefusedError(f"{self} did not connect to {server}")
            try:
                http.client.parse_headers(answer)
            except http.client.HTTPException as error:
                raise ConnectionError(f"{self} does not speak HTTP") from error
            answer.close()
            on_failure.pop_all()
        return connection


def proxy_for(server: "Address") -> Proxy | None:
    variable, value = _first_set(_PROXY_VARIABLES)
    exempted = re.split(r"[,\s]+", _first_set(_EXEMPTING_VARIABLES)[1].lower())
    if not value or server.is_loopback or any(_covers(entry, server) for entry in exempted if entry):
        return None
    return _parse(variable, value)


def connect(server: "Address", seconds: float) -> socket.socket:
    """By the way that gRPC takes. It blocks."""
    if proxy := proxy_for(server):
        return proxy.tunnel(server, seconds)
    return socket.create_connection((server.host, server.port), seconds)


def raise_if_login_refused(server: "Address", details: str) -> None:
    """Trying again cannot help, and might lock the account."""
    if (proxy := proxy_for(server)) and _status(details) in (401, 407):
        problem = "refused its user name and password" if proxy.login else "wants a user name and a password"
        raise InputError(
            f"{proxy} {problem}. Write them as {proxy.variable}=http://USER:PASSWORD@HOST:PORT; "
            "only Basic authentication is supported."
        )


def with_route(server: "Address", details: str) -> str:
    """Why a server is out of reach, with the proxy's part in it."""
    if not (proxy := proxy_for(server)):
        return details
    if _status(details) == 403:
        return (
            f"{proxy} forbids it. Ask its operator to allow CONNECT to {server}; many allow only port 443. "
            f"To go without it, add {server.host} to no_proxy"
        )
    return f"{details}; by way of {proxy}. To go without it, add {server.host} to no_proxy"


def _status(details: str) -> int | None:
    return int(found[1]) if (found := _ANSWER.search(details)) else None


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    return next(((name, os.environ[name].strip()) for name in variables if name in os.environ), ("", ""))


def _covers(entry: str, server: "Address") -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(server.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    domain = entry.removesuffix(f":{server.port}").lstrip("*.").strip("[]")
    return entry == "*" or f".{server.host.lower()}".endswith(f".{domain}")


@functools.cache  # so that it warns once
def _parse(variable: str, value: str) -> Proxy | None:
    """The login is cut off first, since people leave a password's `/` and `#` unescaped. No message shows it."""
    scheme = re.match(r"(\w+)://", value)
    login, _, place = value[scheme.end() if scheme else 0 :].rpartition("@")
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{place}")
        if parts.hostname and (not scheme or scheme[1].lower() == "http"):
            return Proxy(variable, parts.hostname, parts.port or 80, unquote(login))
    events.warn("note", f"{variable} is ignored, since it is not of the form http://[USER:PASSWORD@]HOST:PORT")
    return None
