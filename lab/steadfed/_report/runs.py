"""What a report needs from a run's folder. It also reads a run that is unfinished."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_runtime import storage
from steadfed_server.store.run_folder import EVALUATIONS, ROUNDS, RunFolder, stored_federation

EVIDENCE = ("cohort", "missing", "rejected", "clipped", "far")


@dataclass(frozen=True)
class Mark:
    """One evaluation, and what it had cost."""

    round: int
    seconds: float
    megabytes: float
    metric: float


@dataclass
class Run:
    name: str
    federation: Federation
    summary: dict[str, Any]  # empty if it is unfinished
    rounds: int = 0
    failed: int = 0
    seconds: float = 0.0
    bytes: int = 0
    curve: list[Mark] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    counts: dict[str, Counter[str]] = field(default_factory=lambda: {key: Counter() for key in EVIDENCE})
    reasons: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def attackers(self) -> list[str] | None:
        """None if the coordinator ran alone, and so nobody knows."""
        return self.summary.get("byzantine")

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        if not RunFolder.exists(folder):
            raise InputError(f"{folder} is not a run's folder. Pass the --out of `steadfed run` or `steadfed server`.")
        summary = storage.read_json(folder / "summary.json") if (folder / "summary.json").exists() else {}
        run = cls(name, stored_federation(folder), summary)
        evaluations = {entry["round"]: entry["metric"] for entry in _entries(folder / EVALUATIONS)}
        for record in _entries(folder / ROUNDS):
            run._add(record, evaluations.get(record["round"], {}))
        return run

    def by_evidence(self) -> list[str]:
        def rate(name: str) -> float:
            return sum(self.counts[key][name] for key in EVIDENCE[1:]) / max(1, self.counts["cohort"][name])

        return sorted(self.federation.names, key=rate, reverse=True)

    def _add(self, record: dict[str, Any], claims: dict[str, float]) -> None:
        self.rounds, self.failed = record["round"], self.failed + record["failed"]
        self.seconds += record["seconds"]
        self.bytes += record["bytes_up"] + record["bytes_down"]
        for key, counter in self.counts.items():
            counter.update(iter(record[key]))
        for name, reason in record["rejected"].items():
            self.reasons[name].add(reason)
        attackers = set(self.attackers or ())
        if scores := {name: score for name, score in claims.items() if name not in attackers}:
            centre = statistics.median if self.attackers is None else statistics.fmean
            self.scores = scores
            self.curve.append(Mark(self.rounds, self.seconds, self.bytes / 1e6, centre(list(scores.values()))))


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    """A last line that is still being written is passed over."""
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                try:
                    yield json.loads(line)
                except ValueError:
                    if line.endswith(b"\n"):
                        raise InputError(f"{path}, line {number} is damaged. Restore it from a backup.") from None
