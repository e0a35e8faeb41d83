"""`steadfed init`, `report`, `predict`, `personalize` and `export`: before a run, and after it."""

import os
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from steadfed._cli.options import Backbone, Device, Epsilon, Loader, PretrainedName, SafetyNet, own_backbone, plugin
from steadfed_core.errors import InputError

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation
    from steadfed_worker.inference.site_model import SiteModel

SiteFolder = Annotated[Path, typer.Argument(metavar="SITE_DIR", help="A worker's --state, or RUN/sites/NAME.")]


class TaskName(StrEnum):
    classification = "classification"
    regression = "regression"


def init(
    data: Annotated[Path, typer.Argument(help="A table, a folder with one for each site, or SITE/CLASS/image.")],
    out: Annotated[Path, typer.Option(help="The experiment file to write.")],
    target: Annotated[str | None, typer.Option(help="The column to predict. Images need none.")] = None,
    client_column: Annotated[str | None, typer.Option(help="The column that says whose a row is.")] = None,
    task: Annotated[TaskName | None, typer.Option(help="By default it is guessed from the target.")] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="YAML", help="To merge labels, such as '{well: [0], ill: [1, 2]}'.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read 01/02/03, where no date settles it.")
    ] = None,
    epsilon: Epsilon = None,
    backbone: PretrainedName = None,
    coordinator: Annotated[Path | None, typer.Option(help="Also write a file for `steadfed server`.")] = None,
) -> None:
    """Write an experiment file that fits your tables or images."""
    from steadfed._cli.display import notes
    from steadfed._experiment.draft import draft_federation
    from steadfed._use.outputs import check_output
    from steadfed_core.settings.base import SettingError
    from steadfed_runtime import storage
    from steadfed_runtime.documents import parse_yaml, to_yaml

    for path in filter(None, (out, coordinator)):
        if path.exists():
            raise InputError(f"{path} already exists, and is never overwritten. Choose another name, or delete it.")
        check_output(path)
    try:
        with notes():
            if target is None:
                text, federation = _draft_images(
                    data, out, backbone, [client_column, task, classes, date_order, epsilon]
                )
            else:
                merged = classes and parse_yaml(classes, "--classes")
                text, federation = draft_federation(
                    data, target, client_column, task and task.value, merged, out, date_order, epsilon, backbone
                )
    except SettingError as error:
        raise InputError(str(error)) from None
    storage.write_file(out, text)
    if coordinator is not None:
        storage.write_file(coordinator, to_yaml(federation.plain()))
    if target is None:
        print(f"Wrote {out}: {len(federation.names)} sites, {len(federation.data.classes or ())} classes of image.")
        print(f"Next: steadfed run {out}")
        return
    print(
        f"Wrote {out}: {len(federation.names)} sites, {len(federation.data.columns or ())} columns, "
        f"{federation.data.task}.\nCheck its columns, then: steadfed run {out}"
    )


def _draft_images(data: Path, out: Path, backbone: str | None, for_tables: list[object]) -> tuple[str, "Federation"]:
    from steadfed._experiment.draft_images import draft_images

    if not data.exists():
        raise InputError(f"{data} does not exist. Check the path.")
    if any(each is not None for each in for_tables) or not (data.is_dir() and any(data.glob("*/*"))):
        raise InputError("a table needs --target, the column to predict. Images, as SITE/CLASS/image, need only --out.")
    return draft_images(data, out, backbone)


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="A run's folder, or several to compare.")],
    out: Annotated[Path | None, typer.Option(help="By default DIR/report.html, or comparison.html.")] = None,
) -> None:
    """Write a page about a run, or one that compares runs."""
    from steadfed._report import write_report
    from steadfed._use.outputs import check_output

    if out is not None:
        check_output(out)
    out = out or (folders[0] / "report.html" if len(folders) == 1 else Path("comparison.html"))
    write_report(folders, out)
    print(f"Wrote {out}")


def predict(
    site: Annotated[
        Path, typer.Argument(metavar="SITE_DIR", help="A worker's --state, RUN/sites/NAME, or RUN for all its sites.")
    ],
    data: Annotated[
        Path, typer.Argument(help="Rows to predict, or a folder with one table for each site. They need no target.")
    ],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="The CSV file to write. For several sites, FOLDER/ gets one for each.")
    ],
    client_column: Annotated[str | None, typer.Option(help="The column that says whose model predicts a row.")] = None,
    backbone: Backbone = None,
    loader: Loader = None,
    device: Device = "auto",
) -> None:
    """Predict with a site's own model, or for every site of a run with its own."""
    from steadfed._cli.display import notes
    from steadfed._use import predict as using
    from steadfed._use.predict_sites import predict_sites, table_plan

    if client_column is not None and loader is not None:
        raise InputError("--client-column is for tables, and a --loader gives no columns. Leave out one of them.")
    load, path = partial(load_model, backbone=backbone, device=device), Path(out)
    with notes():
        if client_column is not None or (data.is_dir() and loader is None and table_plan(site)):
            apart = path.is_dir() or out.endswith(("/", os.sep))
            count, sites = predict_sites(site, data, path, load, column=client_column, apart=apart)
            print(f"Wrote {count} predictions for {sites} site{'s' * (sites != 1)} to {path}")
        else:
            count = using.predict(load(site), site, data, path, plugin(loader, "--loader"))
            print(f"Wrote {count} predictions to {path}")


def personalize(
    run: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="A run's folder, or its model.safetensors.")],
    data: Annotated[Path, typer.Argument(help="The new site's rows, with their targets.")],
    out: Annotated[Path, typer.Option(help="A new folder, for `predict` and `export`.")],
    safety_net: SafetyNet = False,
    backbone: Backbone = None,
    loader: Loader = None,
    device: Device = "auto",
) -> None:
    """Fit a head for a site that never took part."""
    from steadfed._cli.display import notes
    from steadfed._use import predict as using

    with notes():
        model = load_model(run, backbone, device)
        count = using.personalize(model, data, out, plugin(loader, "--loader"), safety_net=safety_net)
    print(f"Fitted a head on {count} rows, and saved the site's model in {out}")


def export(
    site: SiteFolder,
    out: Annotated[Path, typer.Option(help="The file to write: model.pt2 for PyTorch, or model.onnx.")],
    backbone: Backbone = None,
    device: Device = "cpu",
) -> None:
    """Write backbone, head and preprocessing as one file: for plain PyTorch on --device, or as ONNX."""
    from steadfed._use import export as exporting

    facts = exporting.export(load_model(site, backbone, device), site, out)
    if exporting.is_onnx(out):
        shape = ", ".join(map(str, facts["shape"]))
        print(f"Wrote {out}, and checked it in onnxruntime. It takes {facts['dtype']} of the shape (rows, {shape})")
    else:
        print(f"Wrote {out}. Load it with torch.export.load(path).module()")


def load_model(folder: Path, backbone: str | None, device: str) -> "SiteModel":
    from steadfed_runtime.devices import choose_device
    from steadfed_runtime.plugins import search_in
    from steadfed_worker.inference.site_model import SiteModel

    search_in(Path())
    return SiteModel.load(folder, choose_device(device), own_backbone(backbone))
