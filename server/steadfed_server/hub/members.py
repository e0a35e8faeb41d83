"""Who belongs to a hub: each site's newest certificate, its renewal, and the check of every caller."""

import functools
from collections.abc import Iterable

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from steadfed_runtime import events, identity
from steadfed_runtime.authority import Authority, guest_root, is_due
from steadfed_runtime.wire.streams import Context
from steadfed_server.transport.gate import RefusedError
from steadfed_server.transport.trust import Trust

_issued_by = functools.lru_cache(2**14)(identity.issued_by)


def newest_certificates(authority: Authority) -> dict[str, x509.Certificate]:
    """By site. One that was revoked counts only if the site has no other."""
    revoked = {entry.serial_number for entry in authority.revoked()}
    in_order = sorted(authority.issued(), key=lambda certificate: certificate.serial_number not in revoked)
    return {identity.site_of(certificate) or "": certificate for certificate in in_order}


def enrolled(authority: Authority) -> list[str]:
    """The sites that are not revoked."""
    revoked = {entry.serial_number for entry in authority.revoked()}
    return sorted(name for name, each in newest_certificates(authority).items() if each.serial_number not in revoked)


class Members(Trust):
    def __init__(self, authority: Authority, days: float) -> None:
        super().__init__(authority.coordinator)
        self._authority, self.days = authority, days
        self.newest = newest_certificates(authority)

    def credentials_for_guests_too(self) -> grpc.ServerCredentials:
        return self.credentials(guest_root(self._authority.certificate)[0])

    def objection(self, certificate: x509.Certificate) -> str | None:
        """A guest passes the handshake, so the signature is checked here. A renewal covers streams that are open."""
        if not _issued_by(certificate, self._authority.certificate):
            return "was not issued by this hub"
        newest = self.newest.get(identity.site_of(certificate) or "", certificate)
        renewed = not self._is_revoked(certificate) and newest.public_key() == certificate.public_key()
        return super().objection(newest if renewed else certificate)

    def _is_revoked(self, certificate: x509.Certificate) -> bool:
        return certificate.serial_number in self._revoked

    def is_revoked(self, site: str) -> bool:
        return site in self.newest and self._is_revoked(self.newest[site])

    def identify(self, context: Context) -> tuple[str, x509.Certificate]:
        """The site that calls, and the certificate that it presented."""
        (pem,) = context.auth_context()["x509_pem_cert"]
        self.check(certificate := x509.load_pem_x509_certificate(pem))
        if (site := identity.site_of(certificate)) is None:
            raise RefusedError(grpc.StatusCode.PERMISSION_DENIED, "its certificate is not a site's")
        self.newest.setdefault(site, certificate)  # if `steadfed certs` made it
        return site, certificate

    def check(self, certificate: x509.Certificate) -> None:
        if reason := self.objection(certificate):
            advice = "Ask the hub's operator for a new invitation"
            raise RefusedError(grpc.StatusCode.PERMISSION_DENIED, f"its certificate {reason}. {advice}")

    def reread(self) -> None:
        self.refresh()
        self.newest = newest_certificates(self._authority)

    def renew(self, connected: Iterable[str]) -> None:
        """The hub's certificate, and those of the sites that have just proved to hold their keys."""
        if is_due(self._bundle.certificate, self.days):
            self._authority.renew_coordinator([], self.days)
            events.emit("renewed", "renewed the hub's certificate")
        for site in [site for site in connected if is_due(self.newest[site], self.days)]:
            with self._authority.lock:
                self.refresh()
                if not self.is_revoked(site):
                    key = self.newest[site].public_key()
                    assert isinstance(key, ec.EllipticCurvePublicKey)
                    self.newest[site] = self._authority.issue(site, key, self.days)
                    events.emit("renewed", f"renewed the certificate of {site}", client=site)
