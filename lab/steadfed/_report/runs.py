"""What a report needs from a run's folder. It also reads a run that is unfinished."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from steadfed._standing import Caution, Standing, cautions, final_standings, standings
from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_runtime import storage
from steadfed_server.store.run_folder import EVALUATIONS, ROUNDS, RunFolder, claims_by_metric, stored_federation
from steadfed_worker.report.learnt import Learnt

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
    learnt: Learnt
    rounds: int = 0
    failed: int = 0
    seconds: float = 0.0
    bytes: int = 0
    curve: list[Mark] = field(default_factory=list)
    standings: list[Standing] = field(default_factory=list)  # at the last evaluation; the headline first
    counts: dict[str, Counter[str]] = field(default_factory=lambda: {key: Counter() for key in EVIDENCE})
    reasons: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    barred: dict[str, list[range]] = field(default_factory=dict)  # each client's spells, in rounds
    _last_judged: int = 0

    @property
    def attackers(self) -> list[str] | None:
        """None if the coordinator ran alone, and so nobody knows."""
        return self.summary.get("byzantine")

    @property
    def cautions(self) -> list[Caution]:
        return cautions(self.federation, self.summary) if self.summary else []

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        if not RunFolder.exists(folder):
            raise InputError(f"{folder} is not a run's folder. Pass the --out of `steadfed run` or `steadfed server`.")
        summary = storage.read_json(folder / "summary.json") if (folder / "summary.json").exists() else {}
        federation = stored_federation(folder)
        honest = [site for site in federation.names if site not in summary.get("byzantine", federation.names)]
        run = cls(name, federation, summary, Learnt.read(folder, federation.data, honest))
        run.standings = standings(federation, {"metrics": {}, "constant": {}}, run.attackers)
        evaluations = {entry["round"]: entry for entry in _entries(folder / EVALUATIONS)}
        for record in _entries(folder / ROUNDS):
            run._add(record)
            if record["round"] in evaluations:
                run._add_evaluation(evaluations[record["round"]])
        if summary:
            run.standings = final_standings(federation, summary)
        return run

    def by_evidence(self) -> list[str]:
        def rate(name: str) -> float:
            noted = sum(self.counts[key][name] for key in EVIDENCE[1:]) / max(1, self.counts["cohort"][name])
            return noted + self.rounds_barred(name) / max(1, self.rounds)

        return sorted(self.federation.names, key=rate, reverse=True)

    def rounds_barred(self, name: str) -> int:
        return sum(map(len, self.barred.get(name, ())))

    def _add(self, record: dict[str, Any]) -> None:
        self.rounds, self.failed = record["round"], self.failed + record["failed"]
        self.seconds += record["seconds"]
        self.bytes += record["bytes_up"] + record["bytes_down"]
        for key, counter in self.counts.items():
            counter.update(iter(record[key]))
        for name, reason in record["rejected"].items():
            self.reasons[name].add(reason)
        if not record["failed"]:  # a failed round judges nobody, and ends no spell
            for name in record.get("barred", ()):
                spells = self.barred.setdefault(name, [])
                goes_on = spells and spells[-1][-1] == self._last_judged
                spells.append(range(spells.pop().start if goes_on else self.rounds, self.rounds + 1))
            self._last_judged = self.rounds

    def _add_evaluation(self, entry: dict[str, Any]) -> None:
        found = standings(self.federation, claims_by_metric(entry, self.federation.headline.name), self.attackers)
        if any(each.scores for each in found):
            self.standings = found
        if (result := found[0].result) is not None:
            self.curve.append(Mark(self.rounds, self.seconds, self.bytes / 1e6, result))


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
