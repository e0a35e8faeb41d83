"""gRPC settings for both ends. gRPC ignores a misspelt option, so tests check the behaviour."""

import ipaddress
import os
import socket
from dataclasses import dataclass

from steadfed_core.errors import InputError
from steadfed_runtime.wire.proxy import proxy_for

Options = list[tuple[str, int | str]]

CHUNK_BYTES = 2**20
DEFAULT_PORT = 7433
KEEPALIVE_SECONDS = 60.0


def _common(keepalive: float) -> Options:
    milliseconds = max(1, round(1000 * keepalive))
    return [
        ("grpc.max_receive_message_length", 2 * CHUNK_BYTES),
        # A fixed window, enough for 300 Mbit/s at 100 ms. Probing for one costs an extra ping on every
        # use of a connection that is seldom used, which made large rosters a third slower.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 4 * CHUNK_BYTES),
        ("grpc.keepalive_time_ms", milliseconds),
        # Without the second of these, a dead link goes unnoticed for a minute whatever the first says.
        ("grpc.keepalive_timeout_ms", milliseconds),
        ("grpc.http2.ping_timeout_ms", milliseconds),
        ("grpc.http2.max_pings_without_data", 0),
    ]


def client_options(address: "Address", keepalive: float = KEEPALIVE_SECONDS) -> Options:
    proxy = proxy_for(address)
    return [
        *_common(keepalive),
        # Otherwise all clients of a process share one connection, and one byte count.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]


def server_options(keepalive: float = KEEPALIVE_SECONDS) -> Options:
    return [
        *_common(keepalive),
        # Otherwise a second server binds the same port in silence, and takes half of the clients.
        ("grpc.so_reuseport", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 100),
    ]


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, flag: str) -> "Address":
        host, _, port = text.strip().rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise InputError(f"{flag} is {text!r}, but should be HOST:PORT, such as localhost:{DEFAULT_PORT}.")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def check_free(self, flag: str) -> None:
        try:
            with socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")  # as a server does
                probe.bind((self.host, self.port))
        except OSError as error:
            raise InputError(f"cannot listen on {self}: {error.strerror}. Choose another with {flag}.") from None

    def dialable(self) -> "Address":
        """A wildcard can be listened on, but not dialled."""
        return Address(socket.gethostname(), self.port) if self.is_wildcard else self

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"
