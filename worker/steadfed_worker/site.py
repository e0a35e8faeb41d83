"""What a worker is told about a client on its own command line. Nothing here imports torch."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import quote

from steadfed_core.settings.link import LinkProfile
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained


@dataclass(frozen=True)
class Consent:
    """Where a site's policy and decisions are kept, and which study this is."""

    desk: Path
    study: str
    offered_on_joining: bool = False  # a lone coordinator makes no offer but its Welcome


@dataclass(frozen=True)
class Site:
    name: str
    data: Path | None  # only an adversary can do without
    state: Path
    secret: bytes | None = None  # the lab derives it from the seed; a real site draws its own
    durable: bool = True
    certs: Path | None = None
    link: LinkProfile | None = None
    loader: Plugin | None = None
    resumable: bool = True  # whether it writes checkpoints
    consent: Consent | None = None  # without it, the site does whatever it is asked
    safety_net: bool = False  # whether it keeps one even if the plan has none
    data_changed: bool = False  # whether it may go on with other rows than it joined with
    account: Path | None = None  # of the privacy that its rows have spent, if not in the usual place


@dataclass(frozen=True)
class OwnCode:
    """The code that a worker's command line names. It runs no other, whatever a coordinator asks."""

    backbone: Plugin | str | None = None  # a `str` is a pretrained model's name, or its folder's absolute path
    plugins: tuple[str, ...] = ()  # classes of methods, compressors and metrics

    def with_approved(self, asked: object) -> Self:
        """To approve a study is to name its pretrained model. A folder on the command line stands in for any."""
        has_folder = isinstance(self.backbone, str) and Path(self.backbone).is_absolute()
        if isinstance(asked, Pretrained) and asked.can_be_fetched and not has_folder:
            return replace(self, backbone=asked.name)
        return self


@dataclass(frozen=True)
class Disclosure:
    """What a client tells over the lab's tap, besides that it was sampled."""

    vector: bool = False
    context: bool = False


def site_name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def folder_name(name: str) -> str:
    """A client's name comes from the data, so it may hold slashes or be `..`."""
    safe = "".join(character if character.isalnum() else quote(character, safe=" ") for character in name)
    safe = f"%2E{safe[1:]}" if safe.startswith(".") else safe
    return safe if len(safe.encode()) <= 200 else f"{safe[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
