"""`steadfed server`, `worker` and `adversary`: one role each, for separate machines."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from steadfed._cli.options import (
    Assignments,
    Backbone,
    DataChanged,
    Device,
    Keepalive,
    Loader,
    Log,
    LogFormat,
    Plugins,
    SafetyNet,
    own_code,
    plugin,
)
from steadfed_core.errors import InputError, listing
from steadfed_runtime import events
from steadfed_runtime.wire.options import Address

Server = Annotated[str, typer.Option("--server", metavar="HOST:PORT", help="The coordinator.")]

Certs = Annotated[Path | None, typer.Option(help="This role's folder from `steadfed certs`. Turns on mutual TLS.")]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow plaintext beyond loopback: anyone can read and join.")
]
Health = Annotated[str | None, typer.Option("--status", metavar="HOST:PORT", help="Answer health checks at /healthz.")]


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
    certs: Certs = None,
    insecure: Insecure = False,
    status: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For the status page, /metrics and /healthz; or `off`.")
    ] = "127.0.0.1:0",
    device: Device = "auto",
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Coordinate a federation whose workers dial in."""
    from steadfed._cli.display import print_summary
    from steadfed._experiment.odds import warn_if_exposed
    from steadfed._launch.roles import ServerJob, read_federation
    from steadfed._report import write_report
    from steadfed._run import default_folder
    from steadfed._standing import cautions, warn
    from steadfed_runtime.documents import parse_overrides

    events.log_to_stdout(as_json=log is LogFormat.json)
    if resume and out is None:
        raise InputError("resuming needs the run's folder. Pass it as --out.")
    job = ServerJob(
        federation=read_federation(file, parse_overrides(assignments or [])),
        out=(out or default_folder(file.stem)).absolute(),
        listen=_address(listen, "--listen", secured=certs is not None or insecure),
        certs=certs,
        status=None if status == "off" else Address.parse(status, "--status"),
        wait=wait,
        device=device,
        keepalive=keepalive,
    )
    job.create_folder(resume=resume)
    warn_if_exposed(job.federation, None)
    summary = job.run()
    write_report([job.out], job.out / "report.html")
    if log is LogFormat.json:
        warn(cautions(job.federation, summary))
        events.emit("finished", "the run is complete", summary=summary)
    else:
        print_summary(summary, job.out)


def worker(
    server: Server,
    data: Annotated[
        Path, typer.Option(help="This site's rows: a table, NPZ, LIBSVM or LEAF file, or an image folder.")
    ],
    state: Annotated[Path, typer.Option(help="A folder for this site's checkpoints and model.")],
    certs: Certs = None,
    name: Annotated[str | None, typer.Option(help="Without --certs, its name. By default the data file's.")] = None,
    policy: Annotated[Path | None, typer.Option(help="What this site allows; see docs/consent.md.")] = None,
    account: Annotated[
        Path | None,
        typer.Option(help="The privacy account of these rows, for all their studies. By default in --state."),
    ] = None,
    safety_net: SafetyNet = False,
    data_changed: DataChanged = False,
    backbone: Backbone = None,
    loader: Loader = None,
    plugins: Plugins = None,
    insecure: Insecure = False,
    status: Health = None,
    device: Device = "auto",
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Take part as one site. Its rows and its head stay here."""
    from steadfed._launch.roles import WorkerJob
    from steadfed_worker.consent.desk import lone_consent
    from steadfed_worker.site import Site, site_name

    events.log_to_stdout(as_json=log is LogFormat.json)
    (name,) = _identities([name] if name else [], [certs] if certs else [], site_name(data))
    address, code = _address(server, "--server", secured=certs is not None or insecure), own_code(backbone, plugins)
    data, consent = existing(data), lone_consent(state, policy, code, account)
    site = Site(name, data, state, certs=certs, loader=plugin(loader, "--loader"), consent=consent)
    WorkerJob(
        server=address,
        sites=[replace(site, safety_net=safety_net, data_changed=data_changed, account=account)],
        code=code,
        status=Address.parse(status, "--status") if status else None,
        device=device,
        keepalive=keepalive,
    ).run()
    events.emit("finished", f"the run is complete; this site's folder is {state}")


def adversary(
    server: Server,
    attack: Annotated[str, typer.Option(help="A name, or a mapping such as '{kind: ipm, scale: 100}'.")] = "ipm",
    certs: Annotated[list[Path] | None, typer.Option(help="A site's bundle. Repeat it for colluders.")] = None,
    names: Annotated[list[str] | None, typer.Option("--name", help="Without --certs, a name. Repeatable.")] = None,
    data: Annotated[Path | None, typer.Option(help="Rows to estimate honest updates from. By default, noise.")] = None,
    state: Annotated[Path | None, typer.Option(help="A folder for checkpoints. By default a temporary one.")] = None,
    knowledge: Annotated[Knowledge, typer.Option(help="Whose vectors it may use.")] = Knowledge.colluders,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The coordinator's file, for attacks that aim at its defence.")
    ] = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where it hears its accomplices.")] = None,
    accomplices: Annotated[
        list[str] | None, typer.Option("--accomplice", metavar="HOST:PORT", help="Another's --listen. Repeatable.")
    ] = None,
    backbone: Backbone = None,
    loader: Loader = None,
    plugins: Plugins = None,
    insecure: Insecure = False,
    status: Health = None,
    device: Device = "auto",
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Take part as Byzantine clients, to test a federation of your own."""
    import tempfile

    from steadfed._launch.roles import WorkerJob, read_federation
    from steadfed_byzantine.strategy import Strategy
    from steadfed_core.settings.plugin import Plugin
    from steadfed_runtime.documents import Document, parse_yaml
    from steadfed_runtime.plugins import search_in
    from steadfed_worker.site import Site, folder_name, site_name

    events.log_to_stdout(as_json=log is LogFormat.json)
    values = {"attack": parse_yaml(attack, "--attack"), "knowledge": knowledge.value}
    strategy = Document("--attack", values).validate(Strategy)
    if isinstance(strategy.forgery, Plugin):
        search_in(Path())
        strategy.forgery.load()
    hears = _plaintext(listen, "--listen", allowed=insecure) if listen else None
    if hears is not None:
        hears.check_free("--listen")
    identities = _identities(names or [], certs or [], site_name(data) if data else "adversary")
    with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
        WorkerJob(
            server=_address(server, "--server", secured=bool(certs) or insecure),
            sites=[
                Site(
                    name,
                    data and existing(data),
                    (state or Path(scratch)) / folder_name(name),
                    certs=bundle,
                    loader=plugin(loader, "--loader"),
                )
                for name, bundle in identities.items()
            ],
            code=own_code(backbone, plugins),
            strategies=dict.fromkeys(identities, strategy),
            target=against and read_federation(against, {}),
            taps=[_plaintext(each, "--accomplice", allowed=insecure) for each in accomplices or []],
            tap_listen=hears,
            hears_everyone=False,
            status=Address.parse(status, "--status") if status else None,
            device=device,
            keepalive=keepalive,
        ).run()
    events.emit("finished", "the run is complete")


def _identities(names: list[str], certs: list[Path], default: str) -> dict[str, Path | None]:
    from steadfed_runtime.identity import Bundle

    if not certs:
        return dict.fromkeys(names or [default])
    found: dict[str, Path | None] = {Bundle.read(folder).site: folder for folder in certs}
    if others := [name for name in names if name not in found]:
        raise InputError(f"--name is {others[0]}, but the certificate is that of {listing(found)}. Leave out --name.")
    return found


def _address(text: str, flag: str, *, secured: bool) -> Address:
    address = Address.parse(text, flag)
    if not secured and not address.is_loopback:
        raise InputError(
            f"{flag} {address} is not loopback, so it needs mutual TLS.\n"
            "Pass --certs (see `steadfed certs --help`), or --insecure on a network that you trust."
        )
    return address


def _plaintext(text: str, flag: str, *, allowed: bool) -> Address:
    address = Address.parse(text, flag)
    if not allowed and not address.is_loopback:
        raise InputError(f"{flag} {address} is not loopback, and accomplices talk in plaintext. Pass --insecure.")
    return address


def existing(data: Path) -> Path:
    if not data.exists():
        raise InputError(f"--data {data} does not exist. Check the path.")
    return data
