"""A federation's certificate authority: a folder that signs and revokes identities."""

import hashlib
import ipaddress
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_hex
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.federation import check_name
from steadfed_runtime import identity, storage
from steadfed_runtime.identity import AUTHORITY, CERTIFICATE, KEY, REVOKED
from steadfed_runtime.text import read_text

REQUEST = "request.csr"
DEFAULT_DAYS = 365

_AUTHORITY_KEY = "ca-key.pem"
_AUTHORITY_DAYS = 3650
_CLOCK_SLACK = timedelta(days=1)
_GUESTS = "steadfed guests"
_PEM = serialization.Encoding.PEM


class Authority:
    """`coordinator/` inside it is the coordinator's bundle, and `issued/` has every site's certificate."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "authority.json").exists():
            raise InputError(f"{folder} is not an authority's folder. Make one with `steadfed certs init`.")
        storage.read_json(folder / "authority.json")
        self.folder, self.coordinator = folder, folder / "coordinator"
        self.certificate = identity.read_certificate(folder / AUTHORITY)
        self._key = _read_key(folder / _AUTHORITY_KEY)
        # Whoever renews a certificate holds it too, so that none slips past a revocation.
        self.lock = FileLock(folder / "lock")

    @classmethod
    def create(cls, folder: Path, hosts: Sequence[str], days: float = DEFAULT_DAYS) -> Self:
        host_names(hosts)
        _prepare(folder, _AUTHORITY_KEY, AUTHORITY)
        key, subject = _new_key(folder / _AUTHORITY_KEY), _subject(f"steadfed authority {token_hex(4)}")
        storage.write_file(folder / AUTHORITY, identity.pem(_root(subject, key)))
        storage.write_json(folder / "authority.json", {})
        authority = cls(folder)
        authority.issue_coordinator(hosts, days)
        authority._write_revoked([])
        return authority

    def issue_coordinator(self, hosts: Sequence[str], days: float) -> None:
        """Loopback names are always included. The key is kept, so a running coordinator swaps one file."""
        names = host_names([*hosts, "localhost", "127.0.0.1", "::1"])
        _prepare(self.coordinator)
        path = self.coordinator / KEY
        key = _read_key(path) if path.exists() else _new_key(path)
        certificate = self._sign("steadfed coordinator", key.public_key(), names, ExtendedKeyUsageOID.SERVER_AUTH, days)
        self._hand_over(certificate, self.coordinator)

    def renew_coordinator(self, hosts: Sequence[str], days: float) -> None:
        """If that is due, or it lacks one of these names. It keeps those that it has."""
        current = identity.read_certificate(self.coordinator / CERTIFICATE)
        known = identity.hosts_of(current)
        if is_due(current, days) or not set(host_names(hosts)) <= set(host_names(known)):
            self.issue_coordinator([*hosts, *known], days)

    def enrol(self, name: str, out: Path, days: float = DEFAULT_DAYS) -> None:
        check_site(name)
        _prepare(out, KEY, CERTIFICATE)
        self._hand_over(self.issue(name, _new_key(out / KEY).public_key(), days), out)

    def sign(self, name: str, request_file: Path, out: Path, days: float) -> None:
        """Only the key is taken from the request, and its name must be the one that the operator expects."""
        check_site(name)
        if (request := parse_request(read_text(request_file).encode())) is None:
            raise InputError(f"{request_file} is not a valid request. Make one with `steadfed certs request`.")
        asked, key = request
        if asked != name:
            raise InputError(f"{request_file} asks to be {asked!r}, not {name!r}. Check who sent it.")
        _prepare(out, CERTIFICATE)
        self._hand_over(self.issue(name, key, days), out)

    def issued(self) -> list[x509.Certificate]:
        certificates = map(identity.read_certificate, (self.folder / "issued").glob("*.pem"))
        return sorted(certificates, key=lambda c: (identity.site_of(c) or "", c.not_valid_after_utc))

    def revoked(self) -> list[x509.RevokedCertificate]:
        return list(identity.read_revoked(self.coordinator / REVOKED, self.certificate))

    def revoke(self, name: str) -> None:
        """Every certificate that was issued to that name."""
        with storage.writing(self.folder), self.lock:
            issued, revoked = self.issued(), self.revoked()
            serials = {certificate.serial_number for certificate in issued if identity.site_of(certificate) == name}
            if not serials:
                known = listing(dict.fromkeys(map(identity.site_of, issued))) or "nobody"
                raise InputError(f"{name!r} was never enrolled here. Enrolled are: {known}.")
            for serial in serials - {entry.serial_number for entry in revoked}:
                revoked.append(x509.RevokedCertificateBuilder(serial, datetime.now(UTC)).build())
            self._write_revoked(revoked)

    def _write_revoked(self, revoked: list[x509.RevokedCertificate]) -> None:
        until = self.certificate.not_valid_after_utc
        builder = x509.CertificateRevocationListBuilder(self.certificate.subject, datetime.now(UTC), until, [], revoked)
        storage.write_file(self.coordinator / REVOKED, builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM))

    def issue(self, name: str, key: ec.EllipticCurvePublicKey, days: float) -> x509.Certificate:
        certificate = self._sign(name, key, [identity.site_uri(name)], ExtendedKeyUsageOID.CLIENT_AUTH, days)
        _prepare(self.folder / "issued")
        storage.write_file(self.folder / "issued" / f"{certificate.serial_number:x}.pem", identity.pem(certificate))
        return certificate

    def _hand_over(self, certificate: x509.Certificate, out: Path) -> None:
        storage.write_file(out / AUTHORITY, identity.pem(self.certificate))
        storage.write_file(out / CERTIFICATE, identity.pem(certificate))

    def _sign(
        self,
        label: str,
        key: ec.EllipticCurvePublicKey,
        names: Sequence[x509.GeneralName],
        purpose: x509.ObjectIdentifier,
        days: float,
    ) -> x509.Certificate:
        return (
            _builder(_subject(label), self.certificate.subject, key, days)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
            .sign(self._key, hashes.SHA256())
        )


def is_due(certificate: x509.Certificate, days: float) -> bool:
    """Whether less than half of that many days is left. So an outage of that long still finds it valid."""
    return certificate.not_valid_after_utc - datetime.now(UTC) < timedelta(days=days / 2)


def make_request(name: str, out: Path) -> None:
    """On the site's own machine, so that its key never leaves it."""
    check_site(name)
    _prepare(out, KEY, REQUEST)
    request = (
        x509.CertificateSigningRequestBuilder(_subject(name))
        .add_extension(x509.SubjectAlternativeName([identity.site_uri(name)]), critical=False)
        .sign(_new_key(out / KEY), hashes.SHA256())
    )
    storage.write_file(out / REQUEST, request.public_bytes(_PEM))


def parse_request(pem: bytes) -> tuple[str | None, ec.EllipticCurvePublicKey] | None:
    """The name and key of a request, or None unless it is signed with that key."""
    try:
        request = x509.load_pem_x509_csr(pem)
        if isinstance(key := request.public_key(), ec.EllipticCurvePublicKey) and request.is_signature_valid:
            return identity.site_of(request), key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension):
        pass
    return None


def guest_root(authority: x509.Certificate) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    """A second root, with a key that anyone who has the authority's certificate can derive.

    gRPC cannot make a client's certificate optional, so a hub also lets this root's through the handshake, for sites
    that come to enrol. What it has signed proves nothing, whatever name it carries.
    """
    seed = hashlib.sha256(_GUESTS.encode() + identity.pem(authority)).digest()
    key = ec.derive_private_key(1 + int.from_bytes(seed[:31]), ec.SECP256R1())
    return _root(_subject(_GUESTS), key), key


def guest_bundle(authority: x509.Certificate, folder: Path) -> identity.Bundle:
    """What a site presents in order to enrol. It is kept in memory only."""
    root, root_key = guest_root(authority)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = _builder(_subject("guest"), root.subject, key.public_key(), _AUTHORITY_DAYS)
    return identity.Bundle(folder, authority, certificate.sign(root_key, hashes.SHA256()), _key_pem(key))


def _root(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # certificates and lists
    return (
        _builder(subject, subject, key.public_key(), _AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, days: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), now - _CLOCK_SLACK, now + timedelta(days=days)
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _subject(label: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, label.encode()[:64].decode(errors="ignore"))])


def host_names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(host.strip("[]").lower() for host in hosts):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", host):
                raise InputError(f"--host {host} should be a host name or an IP address, without a port.") from None
            names.append(x509.DNSName(host))
    return names


def check_site(name: str) -> None:
    try:
        check_name(name)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def _prepare(folder: Path, *new_files: str) -> None:
    if present := [name for name in new_files if (folder / name).exists()]:
        raise InputError(f"{folder / present[0]} already exists, and is never overwritten. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}.") from None


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    storage.write_file(path, _key_pem(key), private=True)
    return key


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    text = read_text(path)
    try:
        if isinstance(key := serialization.load_pem_private_key(text.encode(), None), ec.EllipticCurvePrivateKey):
            return key
    except (ValueError, TypeError):
        pass
    raise InputError(f"{path} is damaged. Restore it from a backup.")
