"""A stress test's progress and findings on the terminal."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from steadfed._cli.display import console
from steadfed._formats import format_rate
from steadfed._stress.findings import Finding, Score, beside_constant
from steadfed._stress.grid import Cell, format_share
from steadfed._trials import Outcome, Trial, Trials
from steadfed_core.metrics import Metric


def warn_of_shortfalls(cells: Sequence[Cell]) -> None:
    for (defence, share), problem in {(cell.defence, cell.share): cell.shortfall for cell in cells}.items():
        if problem:
            console.print(f"warning: {defence} does not cover {format_share(share)} attackers: {problem}")


@contextlib.contextmanager
def watching(
    wanted: Sequence[Trial], trials: Trials, metric: Metric, folder: Path
) -> Iterator[Callable[[Trial, Outcome], None]]:
    """A line for each finished cell, and on a terminal a bar too."""
    unique = {trial.key: trial for trial in wanted}
    done = sum(trials.recall(trial) is not None for trial in unique.values())
    console.print(f"{len(unique)} cells over {wanted[0].transport}, {done} already done, in {folder}")
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, speed_estimate_period=3600)
    task = bar.add_task("", total=len(unique), completed=done)

    def on_done(trial: Trial, outcome: Outcome) -> None:
        bar.advance(task)
        result = Score(metric, "", 0.0, [outcome]).text
        console.print(f"  {bar.tasks[0].completed:.0f}/{len(unique)}  {trial.label}: {result}")

    with bar if console.is_terminal else contextlib.nullcontext():
        yield on_done


def print_findings(findings: Sequence[Finding], local_only: Score | None, folder: Path) -> None:
    table = Table()
    for title in ("defence", f"worst {findings[0].calm.metric.name}", "under", "breaks at", "no attack"):
        table.add_column(title, overflow="fold")
    for each in findings:
        table.add_row(each.defence, each.worst.text, each.worst.cause, each.breaking, each.calm.text)
    Console(markup=False, emoji=False, highlight=False, width=None if console.is_terminal else 160).print(table)
    for each in findings:
        if each.backdoor_success is not None:
            console.print(f"Backdoor success against {each.defence}: {format_rate(each.backdoor_success)}")
    for line in beside_constant(findings):
        console.print(line)
    if local_only is not None:
        console.print(f"Training alone: {local_only.text}")
    console.print(f"Saved heatmap.html, worst.csv and results.csv in {folder}")
