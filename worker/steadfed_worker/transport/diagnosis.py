"""Tells a TLS mismatch from an outage. gRPC reports both as UNAVAILABLE, so we look for ourselves."""

import contextlib
import socket
import ssl

from cryptography import x509

from steadfed_core.errors import listing
from steadfed_runtime import identity
from steadfed_runtime.identity import Bundle
from steadfed_runtime.wire.options import Address
from steadfed_runtime.wire.proxy import connect, proxy_for

_SECONDS = 3.0
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SETTINGS_FRAME = b"\4"


def diagnose(server: Address, bundle: Bundle | None) -> str | None:
    """What trying again will not mend, or None. It blocks, and sends nothing of the site's."""
    try:
        connection = connect(server, _SECONDS)
    except (OSError, UnicodeError):
        return None
    with connection:
        presented = certificate_on(connection)
    if bundle is None:
        if presented is None:
            return None
        return f"the coordinator at {server} requires TLS. Pass this site's bundle as --certs."
    if reason := identity.invalid_now(bundle.certificate):
        return f"{bundle.folder / identity.CERTIFICATE} {reason}. Ask the federation's authority for a new one."
    if presented is None:
        if not _speaks_plain_http2(server):
            return None
        return f"the coordinator at {server} does not use TLS. Start it with --certs, or this worker without."
    if not identity.issued_by(presented, bundle.authority):
        return (
            f"the coordinator at {server} has a certificate from another authority than "
            f"{bundle.folder / identity.AUTHORITY}. Check --server, or enrol with that coordinator's authority"
            f"{inspection_hint(server)}."
        )
    if reason := identity.invalid_now(presented):
        return f"the certificate of {server} {reason}. Its operator renews it with `steadfed certs coordinator`."
    if server.host.lower() not in (hosts := identity.hosts_of(presented)):
        return (
            f"the coordinator's certificate is not valid for the name {server.host}, only for {listing(hosts, 20)}. "
            "Dial one of those, or have its operator add yours with `steadfed certs coordinator --host`."
        )
    return None


def inspection_hint(server: Address) -> str:
    """To follow the news that a certificate is from another authority."""
    proxy = proxy_for(server)
    return f". If {proxy} inspects TLS, ask its operator to exempt {server.host}" if proxy else ""


def certificate_on(plain: socket.socket) -> x509.Certificate | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # it is fetched only to be explained
    context.set_alpn_protocols(["h2"])
    with contextlib.suppress(OSError, ValueError), context.wrap_socket(plain) as secure:
        return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
    return None


def _speaks_plain_http2(server: Address) -> bool:
    with contextlib.suppress(OSError), connect(server, _SECONDS) as plain:
        plain.sendall(_HTTP2_PREFACE)
        return plain.recv(9)[3:4] == _SETTINGS_FRAME
    return False
