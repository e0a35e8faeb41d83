"""Certificates as identities: a role's bundle of files, and the name that a certificate carries."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

from steadfed_core.errors import InputError
from steadfed_runtime.text import read_text

AUTHORITY, CERTIFICATE, KEY, REVOKED = "ca.pem", "cert.pem", "key.pem", "revoked.pem"

# A common name holds only 64 characters, so a site's name is an alternative name of this form.
_SITE = "steadfed:site:"


def site_uri(name: str) -> x509.UniformResourceIdentifier:
    return x509.UniformResourceIdentifier(_SITE + quote(name, safe=""))


def _alternative_names(signed: x509.Certificate | x509.CertificateSigningRequest) -> x509.SubjectAlternativeName:
    try:
        return signed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return x509.SubjectAlternativeName([])


def site_of(signed: x509.Certificate | x509.CertificateSigningRequest) -> str | None:
    uris = _alternative_names(signed).get_values_for_type(x509.UniformResourceIdentifier)
    return unquote(uris[0].removeprefix(_SITE)) if len(uris) == 1 and uris[0].startswith(_SITE) else None


def hosts_of(certificate: x509.Certificate) -> list[str]:
    names = _alternative_names(certificate)
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]


def invalid_now(certificate: x509.Certificate) -> str | None:
    """Why it is not valid at this moment, if it is not."""
    now = datetime.now(UTC)
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"
    if now < certificate.not_valid_before_utc:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC (check the clock)"
    return None


def issued_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def read_certificate(path: Path) -> x509.Certificate:
    text = read_text(path)
    try:
        return x509.load_pem_x509_certificate(text.encode())
    except ValueError:
        raise InputError(f"{path} is not a PEM certificate. Copy it again.") from None


def read_revoked(path: Path, authority: x509.Certificate) -> x509.CertificateRevocationList:
    text = read_text(path)
    try:
        revoked = x509.load_pem_x509_crl(text.encode())
        if revoked.is_signature_valid(authority.public_key()):  # type: ignore[arg-type]
            return revoked
    except (ValueError, TypeError):
        pass
    raise InputError(f"{path} is not this authority's revocation list. Copy it again.")


def pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


@dataclass(frozen=True)
class Bundle:
    """One role's files. They are checked here, since a failed handshake looks like an outage."""

    folder: Path
    authority: x509.Certificate
    certificate: x509.Certificate
    key_pem: bytes

    @classmethod
    def read(cls, folder: Path) -> Self:
        if absent := [name for name in (AUTHORITY, CERTIFICATE, KEY) if not (folder / name).exists()]:
            raise InputError(
                f"{folder} lacks {' and '.join(absent)}. Pass as --certs a folder that `steadfed certs` filled."
            )
        authority, certificate = read_certificate(folder / AUTHORITY), read_certificate(folder / CERTIFICATE)
        key_pem = read_text(folder / KEY).encode()
        try:
            key = serialization.load_pem_private_key(key_pem, None)
        except (ValueError, TypeError):
            raise InputError(f"{folder / KEY} is not an unencrypted PEM key. Copy it again.") from None
        if key.public_key() != certificate.public_key():
            raise InputError(f"{folder / CERTIFICATE} was not made for the key beside it. Have a new one signed.")
        if not issued_by(certificate, authority):
            raise InputError(
                f"{folder / CERTIFICATE} was signed by another authority than {AUTHORITY}. Copy both again."
            )
        for name, checked in ((AUTHORITY, authority), (CERTIFICATE, certificate)):
            if reason := invalid_now(checked):
                raise InputError(f"{folder / name} {reason}. Ask the federation's authority for a new one.")
        return cls(folder, authority, certificate, key_pem)

    @property
    def site(self) -> str:
        if (name := site_of(self.certificate)) is None:
            raise InputError(f"{self.folder} is not a site's bundle. Make one with `steadfed certs enrol`.")
        return name
