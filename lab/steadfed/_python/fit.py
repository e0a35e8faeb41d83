"""`init` and `run` in one call, on rows that are in memory."""

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from steadfed._cli import display
from steadfed._experiment.draft import draft
from steadfed._experiment.draft_images import learning_for_images, sized
from steadfed._experiment.draft_learning import LearningDraft, fit_figures
from steadfed._experiment.draft_pretrained import Named, backbone_named
from steadfed._experiment.schemas import infer_schema
from steadfed._experiment.settings import ArrayFiles
from steadfed._experiment.setup import Setup
from steadfed._launch import check_launch, check_needs_no_network
from steadfed._python import given
from steadfed._python.rows import is_table, write_sites
from steadfed._run import Result, create, default_folder, load_setup, train
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.base import SettingError
from steadfed_runtime import events
from steadfed_runtime.documents import Document, parse_yaml
from steadfed_runtime.extras import require
from steadfed_runtime.pretrained.files import files_of, names_pretrained
from steadfed_runtime.pretrained.loading import preparation
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.rows import encode

_ROWS = "rows"  # in the run's folder


def fit(
    sites: Mapping[str, Any],
    *,
    target: str | None = None,
    task: str | None = None,
    backbone: nn.Module | str | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    verbose: bool = True,
) -> Result:
    """Train a federation in this process, with the settings that `steadfed init` would choose.

    Args:
        sites: each site's rows by its name: a data frame; or arrays `(x, y)`, a Dataset or a DataLoader.
        target: the data frames' column to predict.
        task: `classification` or `regression`; by default it is guessed from the target.
        backbone: a module from inputs to features, which is copied; a pretrained model's name or folder; or a value
            for `model.backbone`.
        out: the run's folder, which must be new or empty; by default a new one under `runs/`.
        overrides: values by dotted key, such as `{"method.lr": 0.1}`.
        on_round: is given each round's record. If it returns True, the next round is the last.
        device: as for `run`.
        tensorboard: also write event files, into the run's folder.
        verbose: print the progress and the results.

    Raises:
        InputError: the rows or a setting cannot be used.
        RunError: the run could not finish. DivergedError is one.
    """
    _check(sites, target, task)
    check_launch("inprocess", device, None)
    if tensorboard:
        require("tensorboard", "writing event files")
    folder, changes = Path(default_folder("fit") if out is None else out).absolute(), dict[str, Any]()
    if on_round is not None:
        changes["final_fit"] = False
    with contextlib.ExitStack() as stack:
        if verbose:  # the display sets the log's level, which is the caller's
            stack.callback(events.log.setLevel, events.log.level)
        if isinstance(backbone, nn.Module):
            stack.enter_context(given.giving(given.BACKBONE, backbone, "the backbone"))
            backbone = given.BACKBONE.name
        pretrained = backbone if _is_pretrained(backbone) else None
        if backbone is not None and pretrained is None:
            changes["model.backbone"] = backbone
        with display.notes() if verbose else contextlib.nullcontext():
            setup = _create(sites, target, task, pretrained, changes | dict(overrides or {}), folder, on_round)
        with display.Watcher(folder.name) if verbose else contextlib.nullcontext():
            result = train(setup, folder, "inprocess", device, None, tensorboard=tensorboard)
    if verbose:
        display.print_summary(result.summary, folder)
    return result


def _is_pretrained(backbone: Named | None) -> bool:
    if isinstance(backbone, Mapping):
        return backbone.get("kind") in ("timm", "transformer")
    return isinstance(backbone, str) and names_pretrained(backbone)


def _check(sites: Mapping[str, Any], target: str | None, task: str | None) -> None:
    if not isinstance(sites, Mapping) or not sites:
        raise InputError(
            "fit needs each site's rows by its name, such as {'geneva': frame, 'lyon': other}.\n"
            "To split one data frame, pass dict(list(frame.groupby('site')))."
        )
    if task not in (None, "classification", "regression"):
        raise InputError(f"task is {task!r}, but should be classification or regression.")
    if target is None and any(is_table(rows) and not isinstance(rows, Mapping) for rows in sites.values()):
        raise InputError("fit needs to know which column to predict. Pass its name as target=.")
    if target is not None and (others := [str(name) for name, rows in sites.items() if not is_table(rows)]):
        raise InputError(f"target= names a column, but {listing(others)} gave no data frame. For arrays, leave it out.")


def _create(
    sites: Mapping[str, Any],
    target: str | None,
    task: str | None,
    pretrained: Named | None,
    overrides: Mapping[str, Any],
    folder: Path,
    on_round: Callable[[dict[str, Any]], object] | None,
) -> Setup:
    """The run's folder, with the rows in it, so that commands can go on from there. A refusal leaves none."""
    with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
        (rows := Path(scratch).resolve() / _ROWS).mkdir()
        with given.renaming({f"{rows}{os.sep}": "the site ", ".parquet": "", ".npz": "", str(rows): "sites"}):
            arrays = write_sites(sites, rows, as_tables=target is not None)
            if lost := [name for name in sites if name.casefold() in ("readme", "licence", "license")]:
                raise InputError(f"a file named {lost[0]} is not read as data. Give that site another name.")
            try:
                settings = (
                    _for_arrays(arrays, task, pretrained, rows)
                    if target is None
                    else _for_tables(rows, str(target), task, pretrained)
                )
            except SettingError as error:
                raise InputError(str(error)) from None
            setup = load_setup(settings, {"data.path": rows, **overrides})
        check_needs_no_network(setup)
        if on_round is not None and setup.federation.final_fit:
            raise InputError("on_round may end the run at any time, but final_fit needs its length. Leave out one.")
        data = setup.experiment.data.model_copy(update={"path": folder / _ROWS})
        setup = replace(setup, experiment=setup.experiment.model_copy(update={"data": data}), on_round=on_round)
        create(setup, folder)
        rows.chmod(0o700)
        shutil.move(rows, folder / _ROWS)
    return setup


def _for_tables(rows: Path, target: str, task: str | None, pretrained: Named | None) -> Any:
    return parse_yaml(draft(rows, target, None, task, None, Path("settings"), None, pretrained), "the settings")


def _for_arrays(sites: Sequence[Arrays], task: str | None, pretrained: Named | None, rows: Path) -> Any:
    labels = np.concatenate([site.y for site in sites])
    is_numeric = labels.dtype.kind == "f" and len(np.unique(labels)) > 2
    task = task or ("regression" if is_numeric else "classification")
    data = {"kind": "arrays", "path": rows, "partition": "file", "task": task}
    if pretrained is not None:
        learning = _for_images(sites, pretrained, classify=task == "classification")
    else:
        flat = [replace(site, x=site.x.reshape(len(site), math.prod(site.x.shape[1:]))) for site in sites]
        schema, rng = infer_schema(Document.of("the arrays", data).validate(ArrayFiles), flat), np.random.default_rng(0)
        figures = [fit_figures(encode(site, schema), np.arange(len(site)), schema, rng) for site in flat]
        learning = LearningDraft.of(len(sites), len(labels), schema, figures)
    return {"rounds": learning.rounds, "data": data, **parse_yaml(learning.text(), "the settings")}


def _for_images(sites: Sequence[Arrays], named: Named, *, classify: bool) -> LearningDraft:
    backbone, x = backbone_named(named, for_text=False), sites[0].x
    if x.ndim != 4:
        raise InputError(f"a pretrained backbone takes images or text, but a row has the shape {x.shape[1:]}.")
    if x.dtype.kind == "f" and "white" not in backbone.model_fields_set and np.fmax.reduce(x, None) <= 1:
        backbone = backbone.model_copy(update={"white": 1.0})
    backbone = sized(backbone, preparation(files_of(backbone)), min(x.shape[2:]))
    return learning_for_images([site.y.tolist() for site in sites], backbone, Path(), classify=classify)
