"""Predictions for many sites in one call: a folder with a table for each, or a column that says whose a row is."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed._experiment.sources import list_files
from steadfed._use.outputs import check_output, write_csv
from steadfed._use.predict import answer
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.federation import Plan
from steadfed_runtime import events, storage
from steadfed_server.store.run_folder import RunFolder, stored_federation
from steadfed_worker.data import cells
from steadfed_worker.data.rows import inputs
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_formats import read_under
from steadfed_worker.inference.site_model import MODEL, SiteModel
from steadfed_worker.site import folder_name, site_name

_NO_SITE = "(no site)"  # in messages and file names, for rows whose client column is empty


@dataclass(frozen=True)
class _File:
    """A table's inputs, and each row's site."""

    path: Path
    x: NDArray[Any]
    sites: list[str]


def table_plan(folder: Path) -> Plan | None:
    """None unless the folder has a model that takes tables."""
    if not (path := folder if folder.is_file() else folder / MODEL).exists():
        return None
    plan = Plan.model_validate(storage.read_tensors(path)[1]["plan"])
    return None if plan.data.columns is None else plan


def predict_sites(
    folder: Path, data: Path, out: Path, load: Callable[[Path], SiteModel], *, column: str | None, apart: bool
) -> tuple[int, int]:
    """Writes one line for each row, in order, and returns the counts of rows and sites.

    In a run's `folder` each site has its own model; any other folder's model serves all. With `apart`, `out` is a
    folder that gets a file for each site.
    """
    plan, is_run = table_plan(folder), RunFolder.exists(folder)
    if plan is None or (column is not None and not is_run):
        raise InputError(
            f"--client-column picks among the sites of a finished run on tables, and {folder} is not one. "
            "Pass the --out of `steadfed run`, or leave out the flag."
        )
    roster = list(stored_federation(folder).names) if is_run else []
    paths = _tables_in(data)
    kept = [*paths, folder / MODEL]
    if not apart:
        check_output(out, *kept)
    elif out.resolve() == data.resolve():
        raise InputError(f"--out {out} is the folder of the inputs. Choose another.")
    if plan.data.texts:  # a site's model knows where its tokeniser is
        plan = load(next(iter(folder.glob(f"sites/*/{MODEL}")), folder)).plan
    files = [_read(path, plan, roster, column) for path in paths]
    rows: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))  # by site, then by file
    for number, file in enumerate(files):
        for row, site in enumerate(file.sites):
            rows[site][number].append(row)
    models = _models_of(list(rows), folder, roster, load) if is_run else dict.fromkeys(rows, folder)

    header: list[Any] = []
    answers: dict[tuple[int, int], list[Any]] = {}
    for home in dict.fromkeys(models.values()):
        parts = [part for site in rows if models[site] == home for part in rows[site].items()]
        header, *found = answer(load(home), home, np.concatenate([files[number].x[own] for number, own in parts]))
        answers.update(zip(((number, row) for number, own in parts for row in own), found, strict=True))

    names_files = len(files) > 1 and (column is not None or len(rows) < len(files))
    lines = [
        [site, *[file.path.name] * names_files, row + 1, *answers[number, row]]
        for number, file in enumerate(files)
        for row, site in enumerate(file.sites)
    ]
    header = ["site", *["file"] * names_files, "row", *header]
    if apart:
        _write_apart(out, header, lines, kept)
    else:
        write_csv(out, [header, *lines])
    return len(lines), len(rows)


def _tables_in(data: Path) -> list[Path]:
    try:
        return list_files(data, "table", "DATA") if data.is_dir() else [data]
    except SettingError:
        raise InputError(f"{data} holds no table. Pass a folder with a file such as NAME.csv for each site.") from None


def _read(path: Path, plan: Plan, roster: Sequence[str], column: str | None) -> _File:
    table = read_under(path, plan.data, with_target=False)
    if column is None:
        name = site_name(path)
        alike = [site for site in roster if cells.fold(site) == cells.fold(name)]
        sites = [alike[0] if len(alike) == 1 else name] * len(table)
    else:
        sites = _owners(table, column, roster)
    return _File(path, inputs(table, plan.data, plan.model), sites)


def _owners(table: Table, column: str, roster: Sequence[str]) -> list[str]:
    """As the roster spells them. A site that is not on it keeps its first spelling in the table."""
    spelt: dict[str | None, str] = {None: ""}
    found = zip(table.positions(column, roster).tolist(), table.labels(column), table.column(column), strict=True)
    return [roster[place] if place >= 0 else spelt.setdefault(label, cell.strip()) for place, label, cell in found]


def _models_of(
    sites: Sequence[str], run: Path, roster: Sequence[str], load: Callable[[Path], SiteModel]
) -> dict[str, Path]:
    """The folder of each site's own model, or else the run's with its common head."""
    own = {site: home for site in roster if ((home := run / "sites" / folder_name(site)) / MODEL).exists()}
    if lacking := listing(site or _NO_SITE for site in sites if site not in own):
        known = f"It has those of {listing(own)}" if own else "Each site keeps its own, under its --state"
        if (model := load(run)).shared.common is None:
            raise InputError(
                f"{run} has no model for {lacking}, and no common head, since {model.plan.model.head.kind} heads are "
                f"private. {known}. Name each file after its site or pass --client-column, or make a new site's model "
                "with `steadfed personalize`."
            )
        events.warn("note", f"{run} has no model for {lacking}, so the common head predicts those rows. {known}")
    return {site: own.get(site, run) for site in sites}


def _write_apart(out: Path, header: list[Any], lines: Sequence[list[Any]], kept: Sequence[Path]) -> None:
    """Sites whose names differ only in case share a file, as they would have to on some file systems."""
    by_name: dict[str, tuple[Path, list[list[Any]]]] = {}
    for site, *rest in lines:
        if (key := site.casefold()) not in by_name:
            by_name[key] = out / f"{folder_name(site) or _NO_SITE}.csv", [header[1:]]
        by_name[key][1].append(rest)
    for path, _ in by_name.values():
        check_output(path, *kept)
    for path, own in by_name.values():
        write_csv(path, own)
