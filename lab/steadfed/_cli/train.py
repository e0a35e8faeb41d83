"""`steadfed run` and `split`: the commands that take an experiment file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from steadfed._cli.options import Assignments, Device, Processes, Transport


def run(
    file: Annotated[Path | None, typer.Argument(help="An experiment file. Without one, the demo.")] = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default a new one under runs/.")] = None,
    transport: Annotated[Transport, typer.Option(help="How the clients reach the coordinator.")] = Transport.grpc,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    device: Device = "auto",
    processes: Processes = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write event files, in --out.")] = False,
) -> None:
    """Run a whole federation on this machine."""
    from steadfed import _run
    from steadfed._cli import demo, display
    from steadfed_runtime.documents import parse_overrides

    overrides = parse_overrides(assignments or [])
    how: dict[str, Any] = {"transport": transport.value, "device": device, "processes": processes}
    how["tensorboard"] = tensorboard
    if file is None and not resume:
        demo.show(out, overrides, how)
        return
    file = file or (out or Path()) / "experiment.yaml"
    with display.Watcher(file.stem):
        result = _run.run(file, out=out, overrides=overrides, resume=resume, **how)
    display.print_summary(result.summary, result.folder)


def split(
    file: Annotated[Path, typer.Argument(help="An experiment file.")],
    out: Annotated[Path, typer.Option(help="A new folder.")],
    assignments: Assignments = None,
) -> None:
    """Write an experiment's coordinator file and each client's rows, to rehearse on separate machines."""
    from steadfed._run import load_setup
    from steadfed_runtime import storage
    from steadfed_runtime.documents import parse_overrides, to_yaml
    from steadfed_server.store.run_folder import claim
    from steadfed_worker.site import folder_name

    setup = load_setup(file, parse_overrides(assignments or []))
    claim(out, resumable=False)
    storage.write_file(out / "server.yaml", to_yaml(setup.federation.plain()))
    for name in setup.rows:
        setup.write_rows(name, out / f"{folder_name(name)}.npz")
    print(f"Wrote server.yaml and the rows of {len(setup.rows)} clients to {out}")
