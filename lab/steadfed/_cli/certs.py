"""`steadfed certs`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Create the authority, and enrol or revoke sites.")

Folder = Annotated[Path, typer.Argument(metavar="AUTHORITY", help="The authority's folder.")]
Name = Annotated[str, typer.Argument(help="The site's name on the roster.")]
Out = Annotated[Path, typer.Option(help="The folder to write to.")]
Days = Annotated[float, typer.Option(min=0, max=3650, help="How long the certificate is valid.")]
Hosts = Annotated[
    list[str] | None, typer.Option("--host", help="A name or IP address by which workers dial. Repeatable.")
]


@app.command()
def init(folder: Folder, hosts: Hosts = None, days: Days = 365) -> None:
    """Create the authority, and the coordinator's bundle."""
    from steadfed_runtime.authority import Authority

    authority = Authority.create(folder, hosts or [], days)
    print(f"Keep {folder} private. Start the coordinator with --certs {authority.coordinator}")


@app.command()
def coordinator(folder: Folder, hosts: Hosts = None, days: Days = 365) -> None:
    """Renew the coordinator's certificate, and add names to it."""
    from steadfed_runtime import identity
    from steadfed_runtime.authority import Authority

    authority = Authority(folder)
    path = authority.coordinator / identity.CERTIFICATE
    authority.issue_coordinator([*identity.hosts_of(identity.read_certificate(path)), *(hosts or [])], days)
    print(f"Wrote {path}. A coordinator that runs from that folder uses it for new connections.")


@app.command()
def enrol(folder: Folder, name: Name, out: Out, days: Days = 365) -> None:
    """Make a site's whole bundle, its key included."""
    from steadfed_runtime.authority import Authority

    Authority(folder).enrol(name, out, days)
    print(f"Give {out} to {name} over a private channel. It starts its worker with --certs on that folder.")


@app.command()
def request(name: Name, out: Out) -> None:
    """At a site: make a key that stays there, and a request to be signed."""
    from steadfed_runtime.authority import REQUEST, make_request

    make_request(name, out)
    print(f"Send {out / REQUEST} to the authority, and put the two files that come back into {out}.")


@app.command()
def sign(
    folder: Folder,
    name: Name,
    request: Annotated[Path, typer.Argument(help="The site's request.csr.")],
    out: Out,
    days: Days = 365,
) -> None:
    """Sign a site's request."""
    from steadfed_runtime.authority import Authority

    Authority(folder).sign(name, request, out, days)
    print(f"Send cert.pem and ca.pem in {out} to {name}. Neither is secret.")


@app.command()
def revoke(folder: Folder, name: Name) -> None:
    """Shut a site out, also from a run in progress."""
    from steadfed_runtime.authority import Authority
    from steadfed_runtime.identity import REVOKED

    authority = Authority(folder)
    authority.revoke(name)
    print(f"Revoked {name}. If the coordinator runs from a copy, copy {authority.coordinator / REVOKED} there too.")


@app.command("list")
def list_sites(folder: Folder) -> None:
    """Show every site's certificates."""
    from steadfed_runtime.authority import Authority
    from steadfed_runtime.identity import invalid_now, site_of

    authority = Authority(folder)
    revoked = {entry.serial_number for entry in authority.revoked()}
    for certificate in authority.issued():
        state = invalid_now(certificate) or f"valid until {certificate.not_valid_after_utc:%Y-%m-%d}"
        print(f"{site_of(certificate)}\t{'revoked' if certificate.serial_number in revoked else state}")
