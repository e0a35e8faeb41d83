"""What a stress test leaves in its folder."""

from collections.abc import Sequence
from pathlib import Path

from steadfed._formats import format_rate
from steadfed._stress.findings import Finding, Score, beside_constant, constant_of
from steadfed._stress.grid import Cell, format_share
from steadfed._trials import Outcome
from steadfed._use.outputs import write_csv
from steadfed_core.metrics import Metric
from steadfed_runtime import storage
from steadfed_runtime.pages import write_page

_COLOUR_STEPS = (0.2, 0.5, 1, 2, 5)  # of the tolerance
_CELL_COLUMNS = ("defence", "attack", "knowledge", "share", "attackers", "seed")
_OUTCOME_COLUMNS = ("mean", "worst", "train_loss", "backdoor_success", "diverged", "failed_rounds", "bytes", "seconds")


def write_cells(folder: Path, cells: Sequence[Cell], outcomes: Sequence[Outcome], metric: Metric) -> None:
    rows = [
        [
            *(getattr(cell, key) for key in _CELL_COLUMNS),
            metric.name,
            *(getattr(outcome, key) for key in _OUTCOME_COLUMNS),
        ]
        for cell, outcome in zip(cells, outcomes, strict=True)
    ]
    write_csv(folder / "results.csv", [[*_CELL_COLUMNS, "metric", *_OUTCOME_COLUMNS], *rows])


def write_findings(folder: Path, title: str, findings: Sequence[Finding], local_only: Score | None) -> None:
    calm = findings[0].calm
    leads = [
        {
            "defence": each.defence,
            "worst_case": each.worst.mean,
            "worst_attack": each.worst.attack,
            "worst_share": each.worst.share,
            "breaks_at": each.breaks_at,
            "no_attack": each.calm.mean,
            "backdoor_success": each.backdoor_success,
        }
        for each in findings
    ]
    write_csv(folder / "worst.csv", [list(leads[0]), *(list(lead.values()) for lead in leads)])
    facts = {
        "metric": calm.metric.name,
        "tolerance": findings[0].tolerance,
        "local_only": local_only and local_only.mean,
        "constant": constant_of(findings),
    }
    storage.write_json(folder / "summary.json", facts | {"defences": leads})
    write_page(
        folder / "heatmap.html",
        "steadfed/_stress/heatmap.html",
        title=title,
        findings=findings,
        calm=calm,
        local_only=local_only,
        rate=format_rate,
        beside_constant=beside_constant(findings),
        attacks=_by_harm(findings),
        colour=_colour,
        steps=_COLOUR_STEPS,
        percent=format_share,
    )


def _by_harm(findings: Sequence[Finding]) -> list[str]:
    harms = sorted(((each.loss(score), score.attack) for each in findings for score in each.scores), reverse=True)
    return list(dict.fromkeys(attack for _, attack in harms))


def _colour(finding: Finding, score: Score) -> int:
    """From 0, harmless, to 5. A broken cell has 3 or more."""
    return sum(finding.loss(score) > finding.tolerance * step for step in _COLOUR_STEPS)
