"""The coordinator's files in a run's folder. Only `start_from` makes it import torch."""

import contextlib
import json
import os
import secrets
from collections.abc import Collection, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_runtime import storage
from steadfed_server.store.resuming import refuse_changes

ROUNDS = "rounds.jsonl"
EVALUATIONS = "evaluations.jsonl"
SUMMARY = "summary.json"  # a run that has one is finished
MODEL = "model.safetensors"
IDENTITY = Path("coordinator", "run.json")
START = Path("coordinator", "start.safetensors")  # a copy of the model that `start_from` names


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


def clear_a_failed_start(path: Path, also: Collection[Path] = ()) -> bool:
    """Empties a folder that holds only what a full disk or a kill left of its creation. Returns whether it did.

    `also` are the files that the caller writes before it counts a run as started.
    """
    state = path / IDENTITY.parent
    with contextlib.suppress(OSError):
        files = [file for file in chain(state.iterdir(), path.iterdir()) if file != state]
        if all(file.suffix == ".partial" or file.relative_to(path) in (START, *also) for file in files):
            for file in files:
                file.unlink()
            state.rmdir()
            return True
    return False


def rounds_done(path: Path) -> int:
    return max(storage.checkpoint_rounds(path / IDENTITY.parent), default=0)


def reopen(path: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """If the new settings give a finished run more to do, it is no longer finished."""
    if any(old.get(key) != new.get(key) for key in ("rounds", "patience")):
        with storage.writing(path / SUMMARY):
            (path / SUMMARY).unlink(missing_ok=True)


def model_to_start_from(federation: Federation) -> bytes | None:
    """The content of that run's model file. Raises InputError if it does not fit."""
    if (folder := federation.start_from) is None:
        return None
    if not (RunFolder.exists(folder) and (folder / SUMMARY).is_file() and (folder / MODEL).is_file()):
        raise InputError(
            f"start_from: {folder} is not a finished run's folder: it lacks {IDENTITY}, {SUMMARY} or {MODEL}.\n"
            "Name the --out of `steadfed run` or `steadfed server`; if that run was interrupted, resume it first."
        )
    from steadfed_server.store.start import check_start  # it imports torch

    check_start(folder / MODEL, federation)
    return (folder / MODEL).read_bytes()


class RunFolder:
    """Held by one coordinator at a time. Entering it records the settings, as far as they may change on resuming."""

    def __init__(self, path: Path, federation: Federation) -> None:
        self.path, self.federation = path, federation
        self.state = path / IDENTITY.parent
        if not self.exists(path):
            raise InputError(f"{path} holds no run to resume. Check --out, or leave out --resume.")
        self._identity = storage.read_json(path / IDENTITY)
        # Validating again fills in the defaults of keys that are newer than the folder.
        stored = Federation.model_validate(self._identity["settings"])
        old, new = stored.plain(), federation.plain()
        # An older folder lacks these, which only record how its files were read all along.
        unsaid = {key: new["schema"][key] for key in ("first_index", "channels") if key in new["schema"]}
        self._stored = old | {"schema": unsaid | old["schema"]}
        refuse_changes(path, self._stored, new, done=rounds_done(path))
        self.secret = bytes.fromhex(self._identity["secret"])
        self.first_roster: list[str] = self._identity.get("first_roster", stored.names)
        self._lock = FileLock(self.state / "lock", thread_local=False)

    @staticmethod
    def exists(path: Path) -> bool:
        try:
            return (path / IDENTITY).exists()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Fix the folder's permissions.") from None

    @staticmethod
    def create(path: Path, federation: Federation, secret: bytes | None = None) -> None:
        start = model_to_start_from(federation)
        clear_a_failed_start(path)
        claim(path)
        with storage.writing(path):
            (path / IDENTITY.parent).mkdir()
        if start is not None:
            storage.write_file(path / START, start)
        identity = {"secret": (secret or secrets.token_bytes(32)).hex(), "settings": federation.plain()}
        storage.write_json(path / IDENTITY, identity, private=True)

    def __enter__(self) -> "RunFolder":
        with storage.writing(self.state / "lock"):
            try:
                self._lock.acquire(timeout=1)
            except Timeout:
                raise InputError(f"another coordinator is running in {self.path}. Stop it first.") from None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._lock.release)
            reopen(self.path, self._stored, self.federation.plain())
            if not (self.path / SUMMARY).exists():
                self.restate(self.federation)
            on_failure.pop_all()
        return self

    def restate(self, federation: Federation) -> None:
        """These are the run's settings from now on."""
        if (settings := federation.plain()) != self._stored:
            identity = self._identity | {"settings": settings, "first_roster": self.first_roster}
            storage.write_json(self.path / IDENTITY, identity, private=True)
        self.federation, self._stored = federation, settings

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
        with storage.writing(self.path / log), (self.path / log).open("a+b") as file:
            # `replace_last` may have lengthened the checkpoint's last line.
            file.seek(min(size, file.tell()) - 1 if size and file.tell() else 0)
            file.truncate(file.tell() + len(file.readline()) if size else 0)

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
