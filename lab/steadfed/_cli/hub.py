"""`steadfed hub`. All but `serve` only read and write the hub's folder."""

import contextlib
import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from steadfed._cli.hub_draft import draft
from steadfed._cli.options import Assignments, Device, Keepalive, Log, LogFormat
from steadfed_core.errors import InputError, RunError, listing
from steadfed_runtime import events
from steadfed_runtime.terminal import literal, printable
from steadfed_runtime.wire.options import DEFAULT_PORT, Address

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run a standing consortium, and offer it studies.")

Folder = Annotated[Path, typer.Argument(metavar="HUB", help="The hub's folder.")]
SiteName = Annotated[str, typer.Argument(metavar="SITE", help="The site's name.")]
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="As it was submitted.")]

_STARTING_SECONDS = 15.0  # a script may invite before the hub that it has just started has made its folder


@app.command()
def serve(
    path: Folder,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="NAME[:PORT]", help="How the sites reach it. Repeatable; tokens get the first."),
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free one, and keeps it.")
    ] = f"0.0.0.0:{DEFAULT_PORT}",
    status: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For the hub's page and /healthz; or `off`.")
    ] = "127.0.0.1:0",
    days: Annotated[float, typer.Option(min=1e-5, max=3650, help="How long a certificate is valid.")] = 365,
    device: Device = "auto",
    keepalive: Keepalive = 60.0,
    log: Log = LogFormat.text,
) -> None:
    """Run the hub, until it is stopped. The first use makes its folder and its authority."""
    from steadfed_runtime.process import SignalledError, run_loop
    from steadfed_server.hub.folder import HubFolder

    events.log_to_stdout(as_json=log is LogFormat.json)
    folder, page = HubFolder(path), None if status == "off" else Address.parse(status, "--status")
    with folder.serving(hosts or [], Address.parse(listen, "--listen"), days) as address:
        from steadfed._report import write_report
        from steadfed_runtime.devices import choose_device
        from steadfed_server.hub import serve as hub

        options = hub.HubOptions(address, page, days, keepalive, choose_device(device))
        with contextlib.suppress(SignalledError):
            run_loop(hub.serve(folder, options, lambda run: write_report([run], run / "report.html")))
    events.emit("stopped", "the hub has stopped. Its studies go on when it is started again")


@app.command()
def invite(
    path: Folder,
    site: SiteName,
    hours: Annotated[float, typer.Option(min=0, max=8760, help="How long the token can be used.")] = 72,
) -> None:
    """Print a token with which one site can join, once. Whoever uses it becomes that site, so send it privately."""
    from steadfed_server.hub import invitations
    from steadfed_server.hub.folder import HubFolder

    print(invitations.invite(HubFolder.open(path, _STARTING_SECONDS), site, hours).token())


@app.command()
def revoke(path: Folder, site: SiteName) -> None:
    """Shut a site out, also from studies in progress, and withdraw its unused tokens."""
    from steadfed_server.hub import invitations
    from steadfed_server.hub.folder import HubFolder

    invitations.revoke(HubFolder.open(path), site)
    print(f"Revoked {site}. Only a new invitation lets it back in.")


app.command()(draft)


@app.command()
def submit(
    path: Folder,
    file: Annotated[Path, typer.Argument(help="From `hub draft` or `init`, or a coordinator's file.")],
    name: Annotated[str, typer.Option(metavar="STUDY", help="A new name, or an earlier study's to continue it.")],
    sites: Annotated[
        list[str] | None, typer.Option("--site", help="Ask this site. Repeatable. By default, all that have joined.")
    ] = None,
    assignments: Assignments = None,
    wait: Annotated[
        float, typer.Option(min=0, max=1e8, metavar="SECONDS", help="For the other sites, once most have approved.")
    ] = 60.0,
) -> None:
    """Offer a study to the sites, and return."""
    from steadfed._cli.display import notes
    from steadfed._experiment.odds import warn_if_exposed
    from steadfed._experiment.study_file import read_study
    from steadfed_runtime.documents import parse_overrides
    from steadfed_runtime.plugins import searched
    from steadfed_server.hub import invitations, submissions
    from steadfed_server.hub.folder import HubFolder
    from steadfed_server.hub.members import enrolled

    folder = HubFolder.open(path)
    members, invited = enrolled(folder.authority), invitations.invited(folder)

    def check_known(names: Iterable[str]) -> None:
        if strangers := [site for site in names if site not in members and site not in invited]:
            raise InputError(
                f"the study asks for {listing(strangers)}, but the hub's sites are {listing(members) or 'none'}.\n"
                "Invite them first, or choose sites with --site."
            )

    check_known(sites or [])
    with notes():
        federation = read_study(file, parse_overrides(assignments or []), sites or [], members)
        check_known(federation.names)
        warn_if_exposed(federation, None)
        submissions.submit(folder, name, federation, wait, searched() if federation.plugins else [])
    print(f"Offered {name} to {listing(federation.names)}. Follow it with `steadfed hub wait {path} {name}`.")
    if left_out := sorted(invited - {*federation.names, *members}):
        print(f"Not asked, since they have not joined yet: {listing(left_out)}.")
    if not folder.is_served:
        print(f"The hub is not running. The sites will hear of it once `steadfed hub serve {path}` is.")


@app.command()
def stop(path: Folder, study: StudyName) -> None:
    """Take a study off the sites' agendas. Its finished rounds are kept, and submitting it again continues it."""
    from steadfed_server.hub import submissions
    from steadfed_server.hub.folder import HubFolder
    from steadfed_server.hub.overview import study_overview

    folder = HubFolder.open(path)
    if study_overview(folder, study)["state"] == "done":
        print(f"{study} is already done.")
        return
    submissions.stop(folder, study)
    print(f"Stopped {study}. Submit it again to continue it.")


@app.command()
def status(path: Folder, as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False) -> None:
    """Show the sites, the studies and the pending approvals."""
    from steadfed_server.hub.folder import HubFolder
    from steadfed_server.hub.overview import overview

    now = overview(HubFolder.open(path))
    if as_json:
        print(json.dumps(now, indent=2))
        return
    print(f"The hub at {now['address']} is {'running' if now['running'] else 'not running'}.")
    print("\nSites" if now["sites"] else "\nNo site has been invited.")
    for name, site in now["sites"].items():
        absent = "not connected" if site["state"] == "enrolled" else site["state"]
        print(f"  {name}: {'connected' if site['connected'] else absent}")
    print("\nStudies" if now["studies"] else "\nNo study has been submitted.")
    for name, study in now["studies"].items():
        print(f"  {name}: {_progress(study)}")
        for site, stance in study["sites"].items():
            reason = study["reasons"].get(site)
            print(f"    {site}: {stance}{f' ({literal(reason)})' if reason else ''}")


@app.command()
def wait(
    path: Folder,
    study: StudyName,
    timeout: Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Give up after this long.")] = None,
) -> None:
    """Wait for a study, also through pauses and restarts of the hub. The exit status is 0 if it is done."""
    from steadfed_server.hub.folder import HubFolder
    from steadfed_server.hub.overview import study_overview

    folder, began, said = HubFolder.open(path), time.monotonic(), None
    while (now := study_overview(folder, study))["state"] != "done":
        if now["state"] == "failed":
            raise RunError(f"{study} has failed: {now['note']}")
        if now["state"] == "stopped":
            raise RunError(f"{study} was stopped after round {now['round']}. Submit it again to continue it.")
        if timeout is not None and time.monotonic() - began >= timeout:
            raise RunError(f"{study} is not done after {timeout:g} s. It is {_progress(now)}.")
        if said != (said := (now["state"], now["note"], 10 * now["round"] // now["rounds"], folder.is_served)):
            print(f"{study}: {_progress(now)}{'' if said[-1] else '; the hub is not running'}", file=sys.stderr)
        time.sleep(0.2)
    print(f"{study} is done. Its report is {folder.studies / study / 'report.html'}.")
    absent = [f"{site} ({stance})" for site, stance in now["sites"].items() if stance != "approved"]
    print(f"Each site that was there at the end has its own model{f'; not {listing(absent)}' if absent else ''}.")


def _progress(study: dict[str, Any]) -> str:
    note = f" ({printable(study['note'])})" if study["note"] else ""
    return f"{study['state']}{note}, round {study['round']} of {study['rounds']}"
