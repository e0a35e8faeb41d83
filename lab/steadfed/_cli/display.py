"""Progress and results on the terminal."""

import contextlib
import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from steadfed._formats import format_bytes, format_rate
from steadfed._standing import Standing, cautions, final_standings, privacy_spent
from steadfed_core.errors import listing
from steadfed_core.metrics import metric_of
from steadfed_runtime import events
from steadfed_server.store.run_folder import stored_federation

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            console.print(f"note: {message}")


@contextlib.contextmanager
def notes() -> Iterator[None]:
    events.log.addHandler(handler := _Notes())
    events.log.setLevel(logging.INFO)
    try:
        yield
    finally:
        events.log.removeHandler(handler)


class Watcher(logging.Handler):
    """Follows a run's events: a bar on a terminal, and otherwise a line for each evaluation."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.curve: dict[int, float] = {}  # the honest mean, by round
        self.rounds_done = self.bytes_up = self.bytes_down = 0
        self._label = label
        self._devices: set[str] = set()
        self._run: Mapping[str, Any] = {}
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task(label, total=None, status="starting", visible=False)

    def __enter__(self) -> Self:
        events.log.addHandler(self)
        events.log.setLevel(logging.DEBUG)
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()
        events.log.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = getattr(record, "fields", {})
        if fields.get("event") == "device":  # each process says the same
            if record.getMessage() in self._devices:
                return
            self._devices.add(record.getMessage())
        if record.levelno >= logging.WARNING and fields.get("event") != "caution":  # those come with the results
            console.print(f"note: {record.getMessage()}")
        match fields.get("event"):
            case "prepared":
                self._run = fields | {"metric": metric_of(fields["metric"])}
                console.print(f"{self._label.strip()}: {record.getMessage()}")
                self._bar.update(self._task, total=fields["rounds"], visible=True)
            case "status" | "building" | "control":
                console.print(f"  {record.getMessage()}")
            case "device" if "device" in fields:
                console.print(f"  {record.getMessage()}")
            case "round":
                self.rounds_done = fields["round"]
                self.bytes_up += fields["bytes_up"]
                self.bytes_down += fields["bytes_down"]
                self._bar.update(self._task, completed=self.rounds_done, status=self._status())
            case "evaluation":
                if scores := [fields["metric"][name] for name in self._run["honest"] if name in fields["metric"]]:
                    self.curve[fields["round"]] = statistics.fmean(scores)
                self._bar.update(self._task, status=self._status())
                if not console.is_terminal:
                    console.print(f"  round {self.rounds_done}/{self._run['rounds']}  {self._status()}")
            case _:
                pass

    def _status(self) -> str:
        moved, metric = format_bytes(self.bytes_up + self.bytes_down), self._run["metric"]
        return f"{metric.name} {metric.show(self.curve[max(self.curve)])}  {moved}" if self.curve else moved


def _table_of(found: Sequence[Standing]) -> Table:
    table = Table("", box=None, padding=(0, 0, 0, 2), header_style="dim")
    for title in ("mean" if found[0].is_mean else "median", "constant", "worst", "sites ahead"):
        table.add_column(title, justify="right")
    table.add_column()
    for each in found:
        values = map(each.metric.show, (each.result, each.constant, each.worst))
        table.add_row(each.metric.name, *values, each.sites_ahead, "no better" if each.beats_constant is False else "")
    return table


def print_summary(summary: Mapping[str, Any], folder: Path) -> None:
    metric, moved = summary["metric"], summary["bytes"]
    federation = stored_federation(folder)
    found = final_standings(federation, summary)
    first, headline = found[0], federation.headline
    result = headline.show(first.result)
    beside = "" if first.constant is None else f" (constant answer: {headline.show(first.constant)})"
    if first.is_mean:
        console.print(f"Honest clients' {headline.name}: mean {result}, worst {headline.show(first.worst)}{beside}")
    else:
        console.print(f"Median claimed {headline.name}: {result}{beside}")
    if len(found) > 1:
        console.print(_table_of(found))
    if federation.has_final_fit:
        console.print(f"Scored in round {federation.scored_round}, after which the test rows joined the training")
    if "best_round" in summary:
        console.print(f"Kept the model of round {summary['best_round']}, the best on the sites' validation rows")
    if metric.get("unreported"):
        console.print(f"No final score from: {listing(metric['unreported'])}")
    for caution in cautions(federation, summary):
        console.print(caution.message, style="bold red")
    if spent := privacy_spent(summary):
        console.print(spent)
    if backdoor := summary.get("backdoor"):
        hit, anyway = (format_rate(backdoor[key]) for key in ("success_rate", "without_trigger"))
        console.print(f"Backdoor to class {backdoor['target']}: success rate {hit} ({anyway} without the trigger)")
    for control, found in summary.get("controls", {}).items():
        console.print(f"  {control.replace('_', ' ')}: mean {headline.show(found['mean'])}")
    console.print(f"Rounds: {summary['rounds']} ({summary['failed_rounds']} failed) in {summary['seconds']:.1f} s")
    how = "measured on the wire" if moved["counted"] == "tcp" else "messages only, without HTTP/2 or TLS"
    console.print(f"Bytes: {format_bytes(moved['up'])} up, {format_bytes(moved['down'])} down ({how})")
    console.print(f"Saved in {folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder}")
