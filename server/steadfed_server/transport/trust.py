"""The coordinator's certificate and revocation list, both reloaded while it runs."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import grpc
from cryptography import x509

from steadfed_core.errors import InputError
from steadfed_runtime import events, identity
from steadfed_runtime.identity import Bundle


class Trust:
    def __init__(self, folder: Path) -> None:
        if (folder / "authority.json").exists():
            folder /= "coordinator"
        self._bundle = self._served = Bundle.read(folder)
        if not self.hosts:
            raise InputError(f"{folder} is a site's bundle. Pass the coordinator's, from `steadfed certs init`.")
        self._revoked: set[int] = set()
        self._stamp = self._file_stamps()
        self._read_revoked()

    @property
    def hosts(self) -> list[str]:
        return identity.hosts_of(self._bundle.certificate)

    @property
    def revocations(self) -> int:
        return len(self._revoked)

    def credentials(self, *other_roots: x509.Certificate) -> grpc.ServerCredentials:
        def fetch() -> grpc.ServerCertificateConfiguration | None:
            changed, self._served = self._served is not self._bundle, self._bundle
            return _configuration(self._served, other_roots) if changed else None

        first = _configuration(self._bundle, other_roots)
        return grpc.dynamic_ssl_server_credentials(first, fetch, True)  # type: ignore[arg-type]

    def objection(self, certificate: x509.Certificate) -> str | None:
        """gRPC checks the signature, and the dates only at the handshake. It knows no revocation lists."""
        return "was revoked" if certificate.serial_number in self._revoked else identity.invalid_now(certificate)

    def refresh(self) -> None:
        """A file that is damaged or half copied changes nothing, and no revocation is ever undone."""
        if (stamp := self._file_stamps()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self._read_revoked()
            self._bundle = Bundle.read(self._bundle.folder)
        except InputError as error:
            events.warn("certificates", f"keeping the certificates in use: {error}")

    def _read_revoked(self) -> None:
        entries = identity.read_revoked(self._bundle.folder / identity.REVOKED, self._bundle.authority)
        self._revoked |= {entry.serial_number for entry in entries}

    def _file_stamps(self) -> list[tuple[int, int, int]]:
        stamps = []
        for name in (identity.REVOKED, identity.CERTIFICATE, identity.KEY):
            with contextlib.suppress(OSError):
                status = (self._bundle.folder / name).stat()
                stamps.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return stamps


def _configuration(bundle: Bundle, other_roots: Sequence[x509.Certificate]) -> grpc.ServerCertificateConfiguration:
    pairs = [(bundle.key_pem, identity.pem(bundle.certificate))]
    return grpc.ssl_server_certificate_configuration(
        pairs, b"".join(map(identity.pem, [bundle.authority, *other_roots]))
    )
