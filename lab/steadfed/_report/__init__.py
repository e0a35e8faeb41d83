"""One self-contained page about a run, or several."""

from collections.abc import Sequence
from pathlib import Path

from steadfed._formats import format_bytes, format_rate
from steadfed._report.runs import Run
from steadfed._standing import beats, privacy_spent
from steadfed_core.defences.pipeline import describe
from steadfed_core.errors import listing
from steadfed_core.metrics import Metric
from steadfed_runtime.pages import charts, write_page

_AXES = {"round": "rounds", "seconds": "seconds", "megabytes": "MB, up and down"}
_CONTROLS = {"local_only": "Local only", "common_model": "Common model", "frozen_backbone": "Frozen backbone"}


def write_report(folders: Sequence[Path], out: Path) -> None:
    names = [folder.resolve().name for folder in folders]
    runs = [
        Run.read(folder, name if names.count(name) == 1 else str(folder))
        for folder, name in zip(folders, names, strict=True)
    ]
    metrics = {run.federation.headline.name: run.federation.headline for run in runs}
    write_page(
        out,
        "steadfed/_report/report.html",
        runs=runs,
        curves=[(metrics[name], _curves(runs, metrics[name])) for name in sorted(metrics)],
        beats=beats,
        privacy_spent=privacy_spent,
        listing=listing,
        controls=_CONTROLS,
        describe=describe,
        show_bytes=format_bytes,
        rate=format_rate,
    )


def _curves(runs: Sequence[Run], metric: Metric) -> list[charts.Chart]:
    """A run with another metric has an empty line, so that colours keep their meaning."""
    curves = [run.curve if run.federation.headline.name == metric.name else [] for run in runs]
    return [
        charts.chart(
            label,
            [[(getattr(mark, axis), mark.metric) for mark in curve] for curve in curves],
            lambda value: f"{100 * value:.4g}%" if metric.is_percentage else f"{value:.5g}",
        )
        for axis, label in _AXES.items()
    ]
