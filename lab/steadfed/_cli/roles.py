"""`steadfed server`, `worker` and `adversary`: one role each, for separate machines."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from steadfed._cli.options import Assignments, Device, DeviceName, Keepalive, Log, LogFormat
from steadfed_core import events
from steadfed_core.errors import InputError

Server = Annotated[str, typer.Option("--server", metavar="HOST:PORT", help="The coordinator.")]


class Knowledge(StrEnum):
    own = "own"
    colluders = "colluders"


def server(
    file: Annotated[Path, typer.Argument(help="The coordinator's file, with a roster and a schema.")],
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free one.")] = "127.0.0.1:7433",
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default a new one under runs/.")] = None,
    assignments: Assignments = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out, if there is one.")] = False,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="For the rest of the roster, once most have joined.")
    ] = 60.0,
    device: Device = DeviceName.auto,
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Coordinate a federation whose workers dial in."""
    from steadfed._cli.display import print_summary
    from steadfed._roles import ServerJob, read_federation
    from steadfed._run import default_folder
    from steadfed_core.settings.document import parse_overrides
    from steadfed_core.wire.options import Address

    events.log_to_stdout(as_json=log is LogFormat.json)
    if resume and out is None:
        raise InputError("resuming needs the run's folder. Pass it as --out.")
    job = ServerJob(
        federation=read_federation(file, parse_overrides(assignments or [])),
        out=(out or default_folder(file.stem)).absolute(),
        listen=Address.parse(listen, "--listen"),
        wait=wait,
        device=device.value,
        keepalive=keepalive,
    )
    job.create_folder(resume=resume)
    summary = job.run()
    if log is LogFormat.json:
        events.emit("finished", "the run is complete", summary=summary)
    else:
        print_summary(summary, job.out)


def worker(
    server: Server,
    data: Annotated[Path, typer.Option(help="This site's rows: a table, NPZ or LIBSVM file.")],
    state: Annotated[Path, typer.Option(help="A folder for this site's checkpoints and model.")],
    name: Annotated[str | None, typer.Option(help="Its name on the roster. By default the data file's.")] = None,
    device: Device = DeviceName.auto,
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Take part as one site. Its rows and its head stay here."""
    from steadfed._roles import WorkerJob
    from steadfed_core.wire.options import Address
    from steadfed_worker.site import Site, site_name

    events.log_to_stdout(as_json=log is LogFormat.json)
    site = Site(name or site_name(data), _existing(data), state)
    WorkerJob(server=Address.parse(server, "--server"), sites=[site], device=device.value, keepalive=keepalive).run()
    events.emit("finished", f"the run is complete; this site's folder is {state}")


def adversary(
    server: Server,
    attack: Annotated[str, typer.Option(help="A name, or a mapping such as '{kind: ipm, scale: 100}'.")] = "ipm",
    names: Annotated[
        list[str] | None, typer.Option("--name", help="A name on the roster. Repeat it for colluders.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Rows to estimate honest updates from. By default, noise.")] = None,
    state: Annotated[Path | None, typer.Option(help="A folder for checkpoints. By default a temporary one.")] = None,
    knowledge: Annotated[Knowledge, typer.Option(help="Whose vectors it may use.")] = Knowledge.colluders,
    device: Device = DeviceName.auto,
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Take part as Byzantine clients, to test a federation of your own."""
    import tempfile

    from steadfed._roles import WorkerJob
    from steadfed_byzantine.settings import Strategy
    from steadfed_core.settings.document import Document, parse_yaml
    from steadfed_core.wire.options import Address
    from steadfed_worker.site import Site, folder_name, site_name

    events.log_to_stdout(as_json=log is LogFormat.json)
    values = {"attack": parse_yaml(attack, "--attack"), "knowledge": knowledge.value}
    strategy = Document("--attack", values).validate(Strategy)
    names = list(dict.fromkeys(names or [site_name(data) if data else "adversary"]))
    with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
        WorkerJob(
            server=Address.parse(server, "--server"),
            sites=[
                Site(name, data and _existing(data), (state or Path(scratch)) / folder_name(name)) for name in names
            ],
            strategies=dict.fromkeys(names, strategy),
            device=device.value,
            keepalive=keepalive,
        ).run()
    events.emit("finished", "the run is complete")


def _existing(data: Path) -> Path:
    if not data.is_file():
        raise InputError(f"--data {data} is not a file. Check the path.")
    return data
