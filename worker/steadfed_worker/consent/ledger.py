"""disclosures.jsonl: one line for everything that leaves a site, written before it leaves."""

import contextlib
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from steadfed_core.settings.federation import Plan
from steadfed_runtime import storage
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from steadfed_worker.site import Site

DISCLOSURES = "disclosures.jsonl"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def sort_of(kind: int) -> str:
    """What a reply to a task of this kind discloses."""
    return "summary" if kind == pb.SUMMARY else "scores" if kind in (pb.EVALUATE, pb.FINAL) else "update"


def is_empty(reply: Reply) -> bool:
    """Such as a request to have the task again."""
    return not (len(reply.payload) or reply.head.HasField("score"))


class Ledger:
    """If a line cannot be written it raises, and so nothing leaves. With no `folder` it keeps nothing."""

    def __init__(self, folder: Path | None, to: str, *, durable: bool = True) -> None:
        self._path, self._to, self._durable = folder and folder / DISCLOSURES, to, durable

    @classmethod
    def of(cls, site: Site, to: str) -> "Ledger":
        """A run that is thrown away saves the time."""
        return cls(site.state if site.resumable else None, to, durable=site.durable)

    def record(self, what: str, **facts: Any) -> None:
        if self._path is None:
            return
        line = json.dumps({"format": storage.FORMAT, "time": now(), "to": self._to, "what": what, **facts})
        with storage.writing(self._path), open(self._path, "a+b", opener=_private) as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else f"\n{line}"  # a full disk cut the last one short
            file.write(f"{line}\n".encode())
            if self._durable:
                file.flush()
                os.fsync(file.fileno())

    def joining(self, plan: Plan, **facts: Any) -> None:
        """What the lines that follow are derived from."""
        data = plan.data
        read = {"shape": data.shape} if data.columns is None else {"target": data.target, "columns": list(data.columns)}
        self.record("joined", run_id=plan.run_id, **read, **facts)

    def reply(self, reply: Reply, **facts: Any) -> None:
        head = reply.head
        if is_empty(reply) or self._path is None:
            return
        if head.HasField("score"):
            facts["scores"] = MessageToDict(head.score, preserving_proto_field_name=True)
        else:
            facts["bytes"] = len(reply.payload)
        self.record(sort_of(head.kind), round=head.round, kind=pb.Kind.Name(head.kind).lower(), **facts)


def entries(folder: Path) -> Iterator[dict[str, Any]]:
    """Without any line that was cut short: what that one announced never left."""
    with contextlib.suppress(FileNotFoundError), (folder / DISCLOSURES).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                if isinstance(entry := json.loads(line), dict) and "what" in entry:
                    yield entry


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
