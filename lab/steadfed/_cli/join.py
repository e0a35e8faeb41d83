"""`steadfed join`: a site of a standing consortium."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from steadfed._cli.options import (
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
from steadfed._cli.roles import Health, existing
from steadfed_core.errors import InputError
from steadfed_runtime import events
from steadfed_runtime.wire.options import Address

_MAX_TOKEN_BYTES = 10**6


def join(
    data: Annotated[
        Path, typer.Option(help="This site's rows: a table, NPZ, LIBSVM or LEAF file, or an image folder.")
    ],
    state: Annotated[Path, typer.Option(help="A folder for this site's key, decisions and models.")],
    token: Annotated[str | None, typer.Argument(help="From `steadfed hub invite`. Needed the first time.")] = None,
    token_file: Annotated[Path | None, typer.Option(help="A file that holds the token, in its place.")] = None,
    policy: Annotated[Path | None, typer.Option(help="What this site allows; see docs/consent.md.")] = None,
    hub: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="If not the address in the token.")] = None,
    account: Annotated[
        Path | None,
        typer.Option(help="The privacy account of these rows, for all their studies. By default in --state."),
    ] = None,
    safety_net: SafetyNet = False,
    data_changed: DataChanged = False,
    backbone: Backbone = None,
    loader: Loader = None,
    plugins: Plugins = None,
    status: Health = None,
    device: Device = "auto",
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Join a hub, and stay up for the studies that this site approves. Its rows and its key stay here."""
    from steadfed._launch.standing_site import StandingSite
    from steadfed_runtime.invitation import Invitation
    from steadfed_runtime.process import SignalledError
    from steadfed_runtime.text import read_text
    from steadfed_worker.site import Site

    events.log_to_stdout(as_json=log is LogFormat.json)
    if token_file is not None:
        if token is not None:
            raise InputError("there is a token and also --token-file. Pass one of them.")
        token = read_text(token_file, _MAX_TOKEN_BYTES)
    own = Site("", existing(data), state, loader=plugin(loader, "--loader"), account=account)
    site = StandingSite(
        site=replace(own, safety_net=safety_net, data_changed=data_changed),
        invitation=Invitation.parse(token) if token and not token.isspace() else None,
        hub=Address.parse(hub, "--hub") if hub else None,
        policy=policy,
        code=own_code(backbone, plugins),
        status=Address.parse(status, "--status") if status else None,
        device=device,
        keepalive=keepalive,
    )
    with contextlib.suppress(SignalledError):
        site.run()
    events.emit("stopped", "this site has stopped. Its studies go on when it is started again")
