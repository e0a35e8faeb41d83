"""Questions for the sites, which `hub draft` leaves in the hub's folder and the hub passes on."""

import contextlib
import hashlib
import secrets
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from steadfed_core.errors import InputError, listing
from steadfed_runtime import events, storage
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.members import enrolled

_QUESTION = "question.json"
_QUIET_SECONDS = 5.0


def ask_sites(hub: Path, question: bytes, timeout: float) -> dict[str, bytes | None]:
    """Each enrolled site's answer, or None if it gave none in time. Nothing is kept."""
    folder = HubFolder.open(hub)
    if not folder.is_served:
        raise InputError(f"the hub is not running, so the sites cannot be asked. Start `steadfed hub serve {hub}`.")
    place, end = folder.questions / secrets.token_hex(8), time.time() + timeout
    try:
        with storage.writing(place):
            place.mkdir()
        storage.write_json(place / _QUESTION, {"content": question.hex(), "expires": end}, durable=False)
        remind_at = time.time() + _QUIET_SECONDS
        while time.time() < end and (awaited := _awaited(folder, place)):
            if time.time() > remind_at:
                remind_at, connected = end, folder.published()["connected"]
                names = listing(site if site in connected else f"{site} (not connected)" for site in awaited)
                events.warn("note", f"waiting for {names}, for up to {timeout:g} s (--wait)")
            time.sleep(0.2)
        answers = {site: _answer_file(place, site) for site in enrolled(folder.authority)}
        return {site: path.read_bytes() if path.exists() else None for site, path in answers.items()}
    finally:
        shutil.rmtree(place, ignore_errors=True)


def _awaited(folder: HubFolder, place: Path) -> list[str]:
    return [site for site in enrolled(folder.authority) if not _answer_file(place, site).exists()]


def _answer_file(place: Path, site: str) -> Path:
    return place / hashlib.sha256(site.encode()).hexdigest()


@dataclass(frozen=True)
class Question:
    place: Path
    content: bytes

    def awaits(self, site: str) -> bool:
        return not _answer_file(self.place, site).exists()

    def answer(self, site: str, content: bytes) -> None:
        storage.write_file(_answer_file(self.place, site), content, durable=False)


def open_questions(folder: HubFolder) -> dict[str, Question]:
    """By id. One that a killed command left behind is removed once it has expired."""
    found = {}
    for path in folder.questions.glob(f"*/{_QUESTION}"):
        with contextlib.suppress(InputError):  # its command has just ended
            record = storage.read_json(path)
            if time.time() < record["expires"]:
                found[path.parent.name] = Question(path.parent, bytes.fromhex(record["content"]))
            elif time.time() > record["expires"] + 60:
                shutil.rmtree(path.parent, ignore_errors=True)
    return found
