"""`steadfed stress --audit`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from rich.progress import Progress

from steadfed._cli.display import console
from steadfed._experiment.setup import Setup
from steadfed._stress.audit import audit, trials_for
from steadfed_core.errors import InputError, RunError
from steadfed_core.settings.variant import blaming
from steadfed_runtime import storage
from steadfed_runtime.devices import choose_device, limited_threads
from steadfed_server.store.run_folder import claim


def run_audit(setup: Setup, trials: int | None, folder: Path, device: str) -> None:
    """Raises RunError if the sites give away more than their ε."""
    federation = setup.federation
    if federation.privacy is None:
        raise InputError("--audit checks privacy, which this file does not have. Add --set privacy.epsilon=3.")
    trials, chosen = trials or trials_for(federation.privacy.epsilon), choose_device(device)
    claim(folder, resumable=False)
    console.print(f"Auditing ε = {federation.privacy.epsilon:g} with {trials} trials, half of them with a canary row")
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    with bar, limited_threads(federation.threads), blaming(federation.plugins):
        found = audit(setup, trials, chosen, partial(bar.advance, bar.add_task("", total=trials)))
    storage.write_json(folder / "audit.json", asdict(found) | {"broken": found.is_broken})
    console.print(f"With {found.confidence:.0%} confidence, ε is at least {found.lower_bound:.2f}.")
    console.print(f"So many trials could show at most {found.reach:.2f}. Saved in {folder / 'audit.json'}")
    if found.is_broken:
        raise RunError(f"the audit shows ε ≥ {found.lower_bound:.2f}, above the {found.epsilon:g} that sites promise.")
    if found.reach <= found.epsilon:
        console.print(f"That cannot refute ε = {found.epsilon:g}. Raise --trials, or audit a smaller privacy.epsilon.")
    else:
        console.print(f"That is within the promised {found.epsilon:g}.")
