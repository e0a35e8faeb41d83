"""Invitations: making one, and exchanging it for a certificate. The folder keeps a hash of each secret."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import grpc
from cryptography import x509

from steadfed_core.errors import InputError, listing
from steadfed_runtime import identity, storage
from steadfed_runtime.authority import check_site, parse_request
from steadfed_runtime.invitation import Invitation, fingerprint
from steadfed_server.hub.folder import HubFolder
from steadfed_server.transport.gate import RefusedError

_ASK = "Ask the hub's operator for a new one"


def invite(folder: HubFolder, site: str, hours: float) -> Invitation:
    check_site(site)
    invitation = Invitation(folder.address, site, folder.authority.certificate, secrets.token_bytes(24))
    storage.write_json(_path(folder, invitation.secret), {"site": site, "expires": time.time() + 3600 * hours})
    return invitation


def invited(folder: HubFolder) -> set[str]:
    """The sites with an invitation that can still be used."""
    return {record["site"] for _, record in _unused(folder) if record["expires"] > time.time()}


def redeem(folder: HubFolder, secret: bytes, request: bytes, days: float) -> x509.Certificate:
    """The first key to present a secret owns it, and may ask again: so a crash of either end does not burn it.

    A site has one key, so any certificates that it had before are revoked.
    """
    path, authority = _path(folder, secret), folder.authority
    with authority.lock:
        if not path.exists():
            raise _refusal(f"the token is not one that this hub knows, or it was withdrawn. {_ASK}")
        if (parsed := parse_request(request)) is None:
            raise _refusal("the request for a certificate is not valid")
        record, (_, key) = storage.read_json(path), parsed
        if "certificate" in record:
            certificate = x509.load_pem_x509_certificate(record["certificate"].encode())
            if certificate.public_key() != key:
                raise _refusal(f"the token was already used, on {_when(record['used'])}. {_ASK}")
            return certificate
        if time.time() > record["expires"]:
            raise _refusal(f"the token expired on {_when(record['expires'])}. {_ASK}")
        if record["site"] in map(identity.site_of, authority.issued()):
            authority.revoke(record["site"])
        certificate = authority.issue(record["site"], key, days)
        storage.write_json(path, record | {"used": time.time(), "certificate": identity.pem(certificate).decode()})
        return certificate


def revoke(folder: HubFolder, site: str) -> None:
    """Its certificates, and its invitations that are still unused."""
    authority = folder.authority
    with storage.writing(folder.path), authority.lock:
        unused = [path for path, record in _unused(folder) if record["site"] == site]
        enrolled = {identity.site_of(certificate) or "" for certificate in authority.issued()}
        if site in enrolled:
            authority.revoke(site)
        elif not unused:
            known = listing(sorted(enrolled | invited(folder))) or "none"
            raise InputError(f"{site!r} was never invited to this hub. Its sites are: {known}.")
        for path in unused:
            path.unlink()


def _unused(folder: HubFolder) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in folder.invitations.glob("*.json"):
        with contextlib.suppress(InputError):  # withdrawn just now, or damaged: nobody can use it
            if "used" not in (record := storage.read_json(path)) and record["site"] and record["expires"]:
                yield path, record


def _path(folder: HubFolder, secret: bytes) -> Path:
    return folder.invitations / f"{fingerprint(secret)}.json"


def _refusal(message: str) -> RefusedError:
    return RefusedError(grpc.StatusCode.PERMISSION_DENIED, message)


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"
