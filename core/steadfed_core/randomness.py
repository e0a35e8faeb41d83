"""All randomness is a pure function of a secret and a label, so a run repeats and resumes exactly."""

import hmac
import json

import numpy as np


def derive(secret: bytes, *label: str | int) -> bytes:
    """32 bytes that reveal nothing of the secret, or of what another label gives."""
    return hmac.digest(secret, json.dumps(label).encode(), "sha256")


def derive_seed(secret: bytes, *label: str | int) -> int:
    """A seed from 1 to 2^63 - 1. Never 0, which the protocol reserves for "no mask"."""
    return int.from_bytes(derive(secret, *label)[:8], "little") >> 1 or 1


def generator(secret: bytes, *label: str | int) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(derive(secret, *label)[:16], "little"))
