"""`steadfed run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from steadfed._cli.options import Assignments, Device, DeviceName


class Transport(StrEnum):
    grpc = "grpc"
    inprocess = "inprocess"


def run(
    file: Annotated[Path | None, typer.Argument(help="An experiment file. Without one, the demo.")] = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default a new one under runs/.")] = None,
    transport: Annotated[Transport, typer.Option(help="How the clients reach the coordinator.")] = Transport.grpc,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    device: Device = DeviceName.auto,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Processes for the honest clients, and for the attackers.")
    ] = None,
) -> None:
    """Run a whole federation on this machine."""
    from steadfed import _run
    from steadfed._cli import demo, display
    from steadfed_core.settings.document import parse_overrides

    overrides = parse_overrides(assignments or [])
    how: dict[str, Any] = {"transport": transport.value, "device": device.value, "processes": processes}
    if file is None and not resume:
        demo.show(out, overrides, how)
        return
    file = file or (out or Path()) / "experiment.yaml"
    with display.Watcher(file.stem):
        result = _run.run(file, out=out, overrides=overrides, resume=resume, **how)
    display.print_summary(result.summary, result.folder)
