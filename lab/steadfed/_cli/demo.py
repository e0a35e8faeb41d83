"""One attack, against plain averaging and against steadfed, side by side."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.table import Table

from steadfed import _run
from steadfed._cli.display import Watcher, console, print_summary
from steadfed._formats import format_bytes
from steadfed_core.defences.pipeline import describe
from steadfed_core.errors import DivergedError
from steadfed_core.metrics import Metric

EXPERIMENT = Path(__file__).parents[1] / "demo.yaml"

_UNDEFENDED = {"defence": {"aggregator": "mean"}, "method.clip": None, "controls": False}


def show(out: Path | None, overrides: Mapping[str, Any], how: Mapping[str, Any]) -> None:
    setup = _run.load_setup(EXPERIMENT, overrides)
    attacks = sorted({strategy.attack.kind for strategy in setup.strategies.values()})
    console.print(
        f"Demo: {len(setup.honest)} sites learn to read handwritten digits, while {len(setup.strategies)} others "
        f"send forged updates ({', '.join(attacks) or 'none'}).\n"
    )
    with Watcher("steadfed       ") as defended:
        result = _run.run(EXPERIMENT, out=out or _run.default_folder("demo"), overrides=overrides, **how)
    with Watcher("plain averaging") as plain, tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
        try:
            control = _run.run(setup.experiment.plain(), out=scratch, overrides=_UNDEFENDED, **how).summary
        except DivergedError:
            control = None

    metric, defence = setup.federation.headline, setup.federation.defence
    table = Table("", "plain averaging", "steadfed", title="The same attack on both")
    table.add_row("defence", "none", describe(defence.pre, defence.aggregator))
    for label, key in ((f"honest clients' {metric.name}", "mean"), ("the worst of them", "worst")):
        table.add_row(label, *(_cell(summary, metric, key) for summary in (control, result.summary)), style="bold")
    constant = metric.show(result.summary["constant"][metric.name]["mean"])
    table.add_row("the constant answer", constant, constant)
    table.add_row("rounds", str(plain.rounds_done), str(defended.rounds_done))
    for direction in ("up", "down"):
        moved = getattr(plain, f"bytes_{direction}") if control is None else control["bytes"][direction]
        table.add_row(f"bytes {direction}", format_bytes(moved), format_bytes(result.summary["bytes"][direction]))
    console.print()
    console.print(table)
    console.print("\nThe defended run:")
    print_summary(result.summary, result.folder)


def _cell(summary: Mapping[str, Any] | None, metric: Metric, key: str) -> str:
    return "diverged" if summary is None else metric.show(summary["metric"][key])
