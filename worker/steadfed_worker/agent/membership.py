"""A site's identity at its hub, kept under STATE: how it enrols, and how it keeps a renewed certificate."""

import asyncio
import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import grpc
from cryptography import x509
from filelock import FileLock, Timeout
from google.protobuf.message import DecodeError
from pydantic import BaseModel, Field, ValidationError

from steadfed_core.errors import InputError, ProtocolError, RunError
from steadfed_runtime import events, identity, storage
from steadfed_runtime.authority import REQUEST, guest_bundle, make_request, parse_request
from steadfed_runtime.invitation import Invitation, fingerprint
from steadfed_runtime.text import read_bytes
from steadfed_runtime.wire.options import Address
from steadfed_worker.agent.line import Line, Outage, details_of, mismatch, raise_if_final

_FACTS = "membership.json"


class _Facts(BaseModel):
    name: str
    hub: str
    invitation: str = Field(pattern="^[0-9a-f]+$")


@contextlib.contextmanager
def holding(state: Path) -> Iterator[None]:
    """Makes the folder, and keeps a second process out of it."""
    lock = FileLock(state / "lock", thread_local=False)
    try:
        state.mkdir(0o700, parents=True, exist_ok=True)
        for mark, owner in (("site.json", "one run"), ("hub.json", "a hub")):
            if (state / mark).exists():
                raise InputError(f"{state} is the folder of {owner}. Pass a new folder as --state.")
        lock.acquire(timeout=2)
    except Timeout:
        raise InputError(f"another `steadfed join` is running with {state}. Stop it first.") from None
    except OSError as error:
        raise InputError(f"cannot use {state} as --state: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Membership:
    site: str
    hub: Address
    certs: Path  # named after the invitation, so that enrolling again replaces key and certificate in one step

    @classmethod
    def read(cls, state: Path) -> Self | None:
        if not (state / _FACTS).exists():
            return None
        try:
            facts = _Facts.model_validate(storage.read_json(state / _FACTS))
        except (ValidationError, storage.DamagedFileError):
            raise InputError(f"{state / _FACTS} is damaged. Delete it, and join again with a token.") from None
        return cls(facts.name, Address.parse(facts.hub, str(state / _FACTS)), state / "certs" / facts.invitation)

    def bundle(self) -> identity.Bundle:
        try:
            return identity.Bundle.read(self.certs)
        except InputError as error:
            cause = str(error).partition(". ")[0]
            raise InputError(f"{cause}. Ask the hub's operator for a new token, and join with it.") from None

    def keep(self, pem: bytes) -> bool:
        """Stores a certificate from the hub, provided that it is good for this site's key. Whether it was new."""
        path = self.certs / identity.CERTIFICATE
        if path.exists() and read_bytes(path) == pem:
            return False
        try:
            certificate = x509.load_pem_x509_certificate(pem)
            fits = (identity.site_of(certificate), certificate.public_key()) == parse_request(self._request)
        except ValueError:
            fits = False
        if not fits or not identity.issued_by(certificate, identity.read_certificate(self.certs / identity.AUTHORITY)):
            raise ProtocolError("a certificate is not for this site's name and key")
        storage.write_file(path, pem)
        return True

    @property
    def _request(self) -> bytes:
        return read_bytes(self.certs / REQUEST)

    async def _apply(self, invitation: Invitation, keepalive: float) -> None:
        """The key is on disk before the hub sees it, so that after a crash the same one asks again."""
        if not (self.certs / REQUEST).exists():
            shutil.rmtree(self.certs, ignore_errors=True)
            make_request(self.site, self.certs)
        storage.write_file(self.certs / identity.AUTHORITY, identity.pem(invitation.authority))
        guest, outage = guest_bundle(invitation.authority, self.certs), Outage(self.hub, self.site)
        while True:
            try:
                async with Line(self.hub, guest, keepalive) as line:
                    self.keep(await line.enrol(invitation.secret, self._request))
                    return
            except grpc.aio.AioRpcError as error:
                raise_if_final(error, self.hub, self.site)
                if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise InputError(
                        f"the hub at {self.hub} says: {details_of(error)}. Try again in a minute."
                    ) from None
                if problem := await asyncio.to_thread(mismatch, self.hub, guest):
                    raise InputError(f"the token was not sent to {self.hub}, since {problem}.") from None
                await outage.pause(details_of(error))
            except (ProtocolError, DecodeError) as error:
                raise RunError(f"the hub at {self.hub} broke the protocol: {error}.") from None


async def enter(state: Path, invitation: Invitation | None, hub: Address | None, keepalive: float) -> Membership:
    """The site's membership, after enrolling if the invitation is new. `hub` replaces the token's address."""
    known = Membership.read(state)
    if invitation is None or (known is not None and known.certs.name == fingerprint(invitation.secret)):
        if known is None:
            raise InputError(f"{state} has not joined a hub yet. Pass the token from `steadfed hub invite`.")
        return replace(known, hub=hub or known.hub)
    if known is not None:
        _check_same_site(state, known, invitation)
    new = Membership(invitation.site, hub or invitation.hub, state / "certs" / fingerprint(invitation.secret))
    await new._apply(invitation, keepalive)
    storage.write_json(state / _FACTS, {"name": new.site, "hub": str(invitation.hub), "invitation": new.certs.name})
    if known is not None:
        shutil.rmtree(known.certs, ignore_errors=True)
    events.emit("enrolled", f"{new.site} has enrolled at {new.hub}. From now on it needs no token", client=new.site)
    return new


def _check_same_site(state: Path, known: Membership, invitation: Invitation) -> None:
    path = known.certs / identity.AUTHORITY
    same_hub = not path.exists() or identity.read_certificate(path) == invitation.authority
    if not same_hub or known.site != invitation.site:
        other = f"for {invitation.site}" if same_hub else "from another hub"
        raise InputError(
            f"{state} belongs to {known.site} at {known.hub}, and this token is {other}. Pass a new folder as --state."
        )
