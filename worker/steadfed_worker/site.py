"""What a worker is told about a client on its own command line. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Site:
    name: str
    data: Path | None  # only an adversary can do without
    state: Path
    secret: bytes | None = None  # the lab derives it from the seed; a real site draws its own
    durable: bool = True
