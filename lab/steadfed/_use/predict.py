"""Predictions from a site's model, and a new site's model from the shared one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed._use.outputs import check_output, write_csv
from steadfed_core.errors import InputError
from steadfed_core.models.linear import LinearMap
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime import events
from steadfed_server.store.run_folder import claim
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.loading import open_source, read_site
from steadfed_worker.data.rows import inputs
from steadfed_worker.diagnostics.compute import diagnose
from steadfed_worker.diagnostics.judging import judge
from steadfed_worker.inference.newcomer import join_late
from steadfed_worker.inference.site_model import ALONE, MODEL, SiteModel
from steadfed_worker.inference.typical_site import borrow_buffers


def head_of(model: SiteModel, folder: Path) -> LinearMap:
    """The site's own; or in the coordinator's model the common one, for which the backbone gets a site's buffers."""
    if model.head is not None:
        return model.head
    if model.shared.common is None:
        raise InputError(
            f"{folder} holds only the shared backbone, since {model.plan.model.head.kind} heads are private. "
            f"Pass a site's folder, such as {folder / 'sites' / 'NAME'}, or make one with `steadfed personalize`."
        )
    for key in ("threshold", "class_weights"):
        if isinstance(rule := getattr(model.plan.model, key), str):
            events.warn(
                "note",
                f"model.{key} is {rule}, which each site works out from its own rows, so the common model answers "
                "without it. Pass a site's folder, or make one with `steadfed personalize`",
            )
    borrow_buffers(model.shared, folder if folder.is_file() else folder / MODEL)
    return LinearMap.copy_of(model.shared.common)


def with_head(model: SiteModel, folder: Path) -> SiteModel:
    return replace(model, head=head_of(model, folder))


def answer(model: SiteModel, folder: Path, unscaled: NDArray[Any]) -> list[list[Any]]:
    """A header, and a line for each example."""
    return model.problem.table(with_head(model, folder).scores(unscaled).cpu())


def predict(model: SiteModel, folder: Path, data: Path, out: Path, loader: Plugin | None) -> int:
    """Writes one line for each example, and returns their count."""
    check_output(out, data, folder / MODEL, folder / ALONE)
    head_of(model, folder)  # refuses before the data is read
    source = open_source(data, model.plan.data, loader, with_labels=False)
    x = inputs(source, model.plan.data, model.plan.model)
    files = source.others.get("file") if isinstance(source, Arrays) else None
    first = ["row", *range(1, len(x) + 1)] if files is None else ["file", *files.tolist()]
    write_csv(out, ([name, *line] for name, line in zip(first, answer(model, folder, x), strict=True)))
    return len(x)


def personalize(model: SiteModel, data: Path, out: Path, loader: Plugin | None, *, safety_net: bool = False) -> int:
    """Fits a head on all rows of `data`, and returns their count."""
    rows = read_site(data, model.plan.data, loader, model.plan.model)
    kept, alone = join_late(model, rows, safety_net=safety_net)
    claim(out, resumable=False)
    kept.save(out)
    alone.save(out, ALONE)
    none = rows.take(np.arange(0))
    verdict = judge(kept.plan.measured, none, rows.y, kept, None, None)
    verdict.save(out, out.resolve().name, kept.plan, diagnose(kept, rows.y, none), durable=True)
    return len(rows)
