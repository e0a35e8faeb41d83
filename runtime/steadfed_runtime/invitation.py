"""The token that lets a site join a hub: where the hub is, whom to trust, and a secret that works once."""

import base64
import hashlib
import zlib
from dataclasses import dataclass, field
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from google.protobuf.message import DecodeError

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import check_name
from steadfed_runtime.wire import hub_pb2
from steadfed_runtime.wire.options import Address

_PREFIX = "steadfed1."


def fingerprint(secret: bytes) -> str:
    """What both ends store in place of the secret."""
    return hashlib.sha256(secret).hexdigest()[:32]


@dataclass(frozen=True)
class Invitation:
    hub: Address
    site: str
    authority: x509.Certificate
    secret: bytes = field(repr=False)

    def token(self) -> str:
        authority = self.authority.public_bytes(Encoding.DER)
        message = hub_pb2.Invitation(hub=str(self.hub), site=self.site, authority=authority, secret=self.secret)
        body = message.SerializeToString()
        return _PREFIX + base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")

    @classmethod
    def parse(cls, token: str) -> Self:
        """Line breaks and quotes, which mail and scripts add, are ignored."""
        text = "".join(token.split()).strip("\"'`")
        if not text.startswith(_PREFIX):
            raise InputError(
                f"this is not an invitation's token, which begins with {_PREFIX} "
                "The hub's operator makes one with `steadfed hub invite`."
            )
        try:
            raw = base64.b64decode(text.removeprefix(_PREFIX) + "=" * (-(len(text) - len(_PREFIX)) % 4), b"-_", True)
            if _checksum(raw[:-4]) != raw[-4:]:
                raise ValueError
            message = hub_pb2.Invitation.FromString(raw[:-4])
            authority = x509.load_der_x509_certificate(message.authority)
            return cls(Address.parse(message.hub, "hub"), check_name(message.site), authority, message.secret)
        except (ValueError, DecodeError):
            raise InputError("the token is not valid: it was cut short or changed. Copy all of it again.") from None


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)
