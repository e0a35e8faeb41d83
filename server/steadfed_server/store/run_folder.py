"""The coordinator's files in a run's folder. Nothing here imports torch."""

import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.federation import Federation
from steadfed_runtime import storage
from steadfed_runtime.documents import changed_keys

ROUNDS = "rounds.jsonl"
EVALUATIONS = "evaluations.jsonl"
IDENTITY = Path("coordinator", "run.json")


def claim(path: Path, *, resumable: bool = True) -> None:
    """Make an empty folder."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        taken = any(path.iterdir())
    except OSError as error:
        raise InputError(f"cannot use {path} as a folder: {error.strerror}. Choose another --out.") from None
    if taken:
        raise InputError(
            f"{path} already exists and is not empty, and is never overwritten.\n"
            f"Choose another --out{', or add --resume to continue the run in it' if resumable else ''}."
        )


def refuse_changes(path: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    if changed := changed_keys(old, new):
        raise InputError(
            f"cannot resume {path} with changed settings: {listing(changed)}.\n"
            "Restore them, or start a new run with another --out."
        )


class RunFolder:
    """Held by one coordinator at a time."""

    def __init__(self, path: Path, federation: Federation) -> None:
        self.path, self.federation = path, federation
        self.state = path / IDENTITY.parent
        if not self.exists(path):
            raise InputError(f"{path} holds no run to resume. Check --out, or leave out --resume.")
        stored = storage.read_json(path / IDENTITY)
        # Validating again fills in the defaults of keys that are newer than the folder.
        old, new = Federation.model_validate(stored["settings"]).plain(), federation.plain()
        # An older folder lacks these, which only record how its files were read all along.
        unsaid = {key: new["schema"][key] for key in ("first_index", "channels") if key in new["schema"]}
        refuse_changes(path, old | {"schema": unsaid | old["schema"]}, new)
        self.secret = bytes.fromhex(stored["secret"])
        self._lock = FileLock(self.state / "lock", thread_local=False)

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / IDENTITY).exists()

    @staticmethod
    def create(path: Path, federation: Federation, secret: bytes | None = None) -> None:
        claim(path)
        with storage.writing(path):
            (path / IDENTITY.parent).mkdir()
        identity = {"secret": (secret or secrets.token_bytes(32)).hex(), "settings": federation.plain()}
        storage.write_json(path / IDENTITY, identity, private=True)

    def __enter__(self) -> "RunFolder":
        try:
            self._lock.acquire(timeout=1)
        except Timeout:
            raise InputError(f"another coordinator is running in {self.path}. Stop it first.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def append(self, log: str, entry: Mapping[str, Any], *, durable: bool) -> int:
        """Returns the log's new size."""
        line = json.dumps({"format": storage.FORMAT, **entry}, allow_nan=False) + "\n"
        with storage.writing(self.path / log), (self.path / log).open("ab") as file:
            file.write(line.encode())
            if durable:
                file.flush()
                os.fsync(file.fileno())
            return file.tell()

    def truncate(self, log: str, size: int) -> None:
        """Drop what was logged after the last checkpoint: those rounds will run again."""
        with storage.writing(self.path / log), (self.path / log).open("ab") as file:
            file.truncate(min(size, file.tell()))

    def last(self, log: str) -> dict[str, Any]:
        return read_log(self.path / log, last=1)[0]

    def replace_last(self, log: str, entry: Mapping[str, Any]) -> None:
        """Atomically, so that a crash cannot lose the line."""
        lines = (self.path / log).read_bytes().splitlines(keepends=True)
        storage.write_file(self.path / log, b"".join([*lines[:-1], json.dumps(entry).encode(), b"\n"]))


def stored_federation(path: Path) -> Federation:
    """A run's settings, with no plug-in imported."""
    return Federation.model_validate(storage.read_json(path / IDENTITY)["settings"])


def read_log(path: Path, *, last: int | None = None) -> list[dict[str, Any]]:
    try:
        lines = path.read_bytes().splitlines()
        return [json.loads(line) for line in (lines if last is None else [lines[i] for i in range(-last, 0)])]
    except (OSError, ValueError, IndexError):
        raise InputError(f"{path} is missing or damaged. Restore it from a backup.") from None


def final_claims(path: Path, federation: Federation) -> dict[str, Any]:
    """A finished run's last evaluation. Under `final_fit` it has the test scores of the one before."""
    *earlier, last = read_log(path / EVALUATIONS, last=1 + (federation.scored_round < federation.rounds))
    for scored in earlier:
        in_both = {name: loss for name, loss in last["train_loss"].items() if name in scored["train_loss"]}
        last |= {key: scored[key] for key in ("metric", "metrics", "constant")} | {"train_loss": in_both}
    return last


def claims_by_metric(evaluation: Mapping[str, Any], headline: str) -> dict[str, dict[str, dict[str, float]]]:
    """A line of evaluations.jsonl's `metrics` and `constant`. One from the first release has only its `metric`."""
    return {
        "metrics": evaluation.get("metrics", {headline: evaluation["metric"]}),
        "constant": evaluation.get("constant", {headline: {}}),
    }
