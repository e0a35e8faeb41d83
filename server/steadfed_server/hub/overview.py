"""How a hub's sites and studies stand: what `hub status` prints and the page shows. Nothing here imports torch."""

import json
from importlib.resources import files
from typing import Any

from steadfed_core.errors import InputError, listing
from steadfed_runtime import identity, storage
from steadfed_runtime.web import Page
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.invitations import invited
from steadfed_server.hub.members import enrolled, newest_certificates
from steadfed_server.hub.submissions import Submission


def overview(folder: HubFolder) -> dict[str, Any]:
    """From the folder alone, so it also works while the hub is down."""
    running, known = folder.is_served, folder.published()
    return {
        "format": storage.FORMAT,
        "address": str(folder.address),
        "running": running,
        "sites": _sites(folder, set(known["connected"]) if running else set()),
        "studies": {name: _study(folder, name, known) for name in folder.study_names},
    }


def study_overview(folder: HubFolder, name: str) -> dict[str, Any]:
    if name not in (names := folder.study_names):
        raise InputError(f"{folder.path} has no study {name}. Its studies are: {listing(names) or 'none'}.")
    return _study(folder, name, folder.published())


def _sites(folder: HubFolder, connected: set[str]) -> dict[str, dict[str, Any]]:
    authority = folder.authority
    sites = {site: {"connected": False, "state": "invited", "valid_until": None} for site in invited(folder)}
    members = set(enrolled(authority))
    for site, certificate in newest_certificates(authority).items():
        state = "revoked" if site not in members else "expired" if identity.invalid_now(certificate) else "enrolled"
        if state == "enrolled" or site not in sites:
            until = certificate.not_valid_after_utc.isoformat()
            sites[site] = {"connected": site in connected and site in members, "state": state, "valid_until": until}
    return dict(sorted(sites.items()))


def _study(folder: HubFolder, name: str, known: dict[str, Any]) -> dict[str, Any]:
    """What the hub last said of it, unless it has been submitted again since."""
    submission = Submission.read(folder.submitted / f"{name}.json")
    said: dict[str, Any] = known["studies"].get(name, {})
    if said.get("revision") == submission.revision:
        return said
    sites = [] if submission.stopped else [site for group in submission.settings["roster"].values() for site in group]
    return {
        "state": "stopped" if submission.stopped else "submitted",
        "note": None,
        "revision": submission.revision,
        "round": said.get("round", 0),
        "rounds": submission.settings["rounds"],
        "target": submission.settings["schema"].get("target"),
        "sites": dict.fromkeys(sites, "pending"),
        "reasons": {},
        "pending": sites,
    }


def pages(folder: HubFolder) -> dict[str, Page]:
    here = files(__package__)
    return {
        "/": lambda: ("text/html; charset=utf-8", (here / "page.html").read_bytes()),
        "/page.js": lambda: ("text/javascript; charset=utf-8", (here / "page.js").read_bytes()),
        "/status.json": lambda: ("application/json", json.dumps(overview(folder)).encode()),
    }
