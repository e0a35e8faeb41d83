"""`steadfed evaluate`: a site's model on new labelled rows."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steadfed._cli.options import Backbone, Device, Loader, plugin
from steadfed._cli.tables import SiteFolder, load_model

if TYPE_CHECKING:
    from steadfed_core.metrics import Metric
    from steadfed_worker.diagnostics.verdict import Verdict


def evaluate(
    site: SiteFolder,
    data: Annotated[Path, typer.Argument(help="Rows with their targets, which the model has not trained on.")],
    out: Annotated[Path | None, typer.Option(help="Also write the figures to this JSON file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    backbone: Backbone = None,
    loader: Loader = None,
    device: Device = "auto",
) -> None:
    """Score a site's model on new labelled rows, beside training alone and the constant answer."""
    from steadfed._cli.display import notes
    from steadfed._use import evaluate as evaluating
    from steadfed._use.outputs import check_output
    from steadfed_runtime import storage
    from steadfed_worker.inference.site_model import ALONE

    if out is not None:
        check_output(out, data, site, *site.glob("*.safetensors"), site / "site.json", site / "summary.json")
    with notes():
        model = load_model(site, backbone, device)
        alone = load_model(site / ALONE, backbone, device) if (site / ALONE).exists() else None
        verdict = evaluating.evaluate(model, alone, site, data, plugin(loader, "--loader"))
    figures = verdict.model_dump(include={"test_rows", "metrics", "alone", "constant", "margin", "federated_weight"})
    if out is not None:
        storage.write_json(out, figures)
    if as_json:
        print(json.dumps({"format": storage.FORMAT, **figures}, indent=2))
    else:
        _print(verdict, evaluating.metrics_of(model))


def _print(verdict: "Verdict", metrics: "list[Metric]") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    columns = {"this model": verdict.metrics, "training alone": verdict.alone, "constant answer": verdict.constant}
    table = Table(f"on {verdict.test_rows:,} rows", *(Column(title, justify="right") for title in columns), box=None)
    for metric in metrics:
        table.add_row(metric.name, *(metric.show(scores.get(metric.name)) for scores in columns.values()))
    Console().print(table)
    if (standing := verdict.standing(metrics[0])) is not None:
        words = {"better": "beats", "worse": "does worse than", "close": "cannot be told from"}[standing]
        print(f"By {metrics[0].name}, this model {words} training alone.")
