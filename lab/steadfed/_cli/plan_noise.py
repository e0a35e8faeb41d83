"""`steadfed plan FILE`: the noise that each site will add."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.table import Table

from steadfed._cli.display import console, notes
from steadfed._experiment.forecast import Forecast, forecast, too_small, trained, training_rows
from steadfed._experiment.study_file import read_study
from steadfed._launch.roles import read_federation
from steadfed._run import load_setup
from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Federation
from steadfed_runtime.documents import Document


def read(
    file: Path, overrides: Mapping[str, Any], rows: list[int], clients: int | None
) -> tuple[Federation, int | None, dict[str, int]]:
    """The settings; how many attack, if the file says; and the training rows by site. `rows` stand in for the sites."""
    values = Document.read(file).values
    data, attackers, counts = values.get("data"), None, {}
    if "roster" in values:
        federation = read_federation(file, overrides)
    elif isinstance(data, dict) and "columns" in data and "path" not in data and "data.path" not in overrides:
        if clients is None:
            raise InputError(f"{file} is a hub's file, which knows no sites. Say how many, as in --clients 5.")
        federation = read_study(file, overrides, [], [f"site {number}" for number in range(clients)])
    else:
        with notes():
            setup = load_setup(file, overrides)
        federation, attackers, counts = setup.federation, len(setup.strategies) or None, training_rows(setup)
    if rows and federation.privacy is None:
        raise InputError(f"--rows is for privacy, which {file} does not have. Add --set privacy.epsilon=3.")
    if rows:
        counts = {f"{count:,} rows": trained(federation, count) for count in rows}
    if federation.privacy is not None and not counts:
        raise InputError(f"{file} knows no rows. Give a site's size, as in --rows 2000.")
    return federation, attackers, counts


def noise(federation: Federation, counts: Mapping[str, int], *, show: bool) -> dict[str, Any]:
    """The entry for --json."""
    if (budget := federation.privacy) is None:
        return {}
    found = forecast(federation, counts)
    if show:
        console.print(f"At ε = {budget.epsilon:g} and δ = {budget.delta:g}, with rows clipped to {budget.clip:g}:")
        console.print(_table(found))
        console.print("Noise left is the length of the noise in the mean of a site's gradients, over the clip.")
        if warning := too_small(found):
            console.print(f"warning: {warning}.", style="bold red")
    return {"privacy": budget.plain() | {"per_client": {name: asdict(each) for name, each in found.items()}}}


def _table(found: Mapping[str, Forecast]) -> Table:
    table = Table("", box=None, padding=(0, 0, 0, 2), header_style="dim")
    for title in ("training rows", "sample rate", "steps", "noise multiplier", "noise left", ""):
        table.add_column(title, justify="right")
    for name, each in found.items():
        figures = (f"{value:.3g}" for value in (each.noise_multiplier, each.residual))
        row = (name, f"{each.rows:,}", f"{each.sample_rate:.3g}", str(each.steps), *figures)
        table.add_row(*row, "too small" * each.too_small)
    return table
