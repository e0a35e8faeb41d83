"""`steadfed doctor`."""

import json
from typing import Annotated

import typer

from steadfed._cli.options import Device
from steadfed_core.errors import RunError, listing


def doctor(
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")] = False,
) -> None:
    """Try this machine, and say what works."""
    from steadfed._doctor import examine

    checks = {}
    for name, check in examine(device):
        checks[name] = check
        if not as_json:
            print(f"{name:<14}{check.status:<8}{check.detail}", flush=True)
    failed = [name for name, check in checks.items() if check.status == "failed"]
    if as_json:
        found = {name: {"status": each.status, "detail": each.detail, **each.facts} for name, each in checks.items()}
        print(json.dumps({"ok": not failed, "checks": found}, indent=2), flush=True)
    if failed:
        raise RunError(f"these checks failed: {listing(failed)}.")
