"""A study as `hub submit` leaves it for the hub. Nothing here imports torch."""

import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.offer import check_study_name
from steadfed_runtime import storage
from steadfed_runtime.documents import Document
from steadfed_runtime.plugins import search_in
from steadfed_server.hub.folder import HubFolder
from steadfed_server.store.resuming import refuse_changes
from steadfed_server.store.run_folder import IDENTITY, RunFolder, model_to_start_from


class Submission(BaseModel):
    revision: int  # counts the times that this study was submitted or stopped
    settings: dict[str, Any]  # a coordinator's, with every invited site on the roster
    wait: float
    secret: str  # the run's. It decides the run's id, which approvals are bound to
    import_paths: list[Path]
    stopped: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(storage.read_json(path))
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and submit the study again.") from None

    def write(self, path: Path) -> None:
        storage.write_json(path, self.model_dump(mode="json"), private=True)

    def federation(self) -> Federation:
        """With its plug-ins imported."""
        if self.import_paths:
            search_in(*self.import_paths)
        return Document.of("the submitted study", self.settings).validate(Federation, load_plugins=True)

    def run_folder(self, path: Path, federation: Federation) -> RunFolder:
        """Until a round has been trained, a later submission may change anything."""
        if not _has_trained(path):
            shutil.rmtree(path, ignore_errors=True)
            RunFolder.create(path, federation, bytes.fromhex(self.secret))
        return RunFolder(path, federation)


def submit(folder: HubFolder, study: str, federation: Federation, wait: float, import_paths: Sequence[Path]) -> int:
    """Returns the revision."""
    path, run = folder.submitted / f"{check_study_name(study)}.json", folder.studies / study
    with storage.writing(path), FileLock(folder.submitted / "lock"):
        for other in folder.submitted.glob("*.json"):
            if other.stem != study and other.stem.lower() == study.lower():
                raise InputError(f"there is a study {other.stem}, and some disks ignore case. Choose another --name.")
        if _has_trained(run):
            try:
                RunFolder(run, federation)
            except InputError as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"{cause}\nSubmit the changed study under another --name.") from None
        else:
            model_to_start_from(federation)  # so that whoever submits hears if it does not fit
        before = Submission.read(path) if path.exists() else None
        if before is None and run.exists() and not _has_trained(run):
            raise InputError(f"{run} already exists, and is never overwritten. Choose another --name.")
        submission = Submission(
            revision=before.revision + 1 if before else 1,
            settings=federation.plain(),
            wait=wait,
            secret=before.secret if before and _is_the_same_run(run, before, federation) else secrets.token_hex(32),
            import_paths=list(import_paths),
        )
        submission.write(path)
    return submission.revision


def stop(folder: HubFolder, study: str) -> None:
    """Until it is submitted again."""
    path = folder.submitted / f"{study}.json"
    with storage.writing(path), FileLock(folder.submitted / "lock"):
        before = Submission.read(path)
        before.model_copy(update={"revision": before.revision + 1, "stopped": True}).write(path)


def _is_the_same_run(run: Path, before: Submission, federation: Federation) -> bool:
    """Sites may have split their rows, or opened a privacy account, for a run that has yet to finish a round."""
    try:
        if not _has_trained(run):
            refuse_changes(run, before.settings, federation.plain(), done=0)
    except InputError:
        return False
    return True


def _has_trained(run: Path) -> bool:
    return bool(storage.checkpoint_rounds(run / IDENTITY.parent)) or (run / "summary.json").exists()
