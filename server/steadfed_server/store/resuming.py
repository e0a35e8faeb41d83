"""Which settings may differ when a run is resumed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadfed_core.errors import InputError, listing
from steadfed_runtime.documents import changed_keys

Settings = Mapping[str, Any]  # a coordinator's or an experiment's, as JSON values

_FREE = ("rounds", "threads", "roster", "cohort.deadline", "cohort.quorum", "cohort.slow_factor", "network")
_FOLLOW_THE_ROSTER = ("cohort", "defence.f", "defence.full_f")


def refuse_changes(path: Path, old: Settings, new: Settings, *, done: int | None = None) -> None:
    """`done` is the number of rounds that the run has finished. Without it, nothing may change."""
    free = [] if done is None else _free_keys(old, new)
    if changed := [key for key in changed_keys(old, new) if not any(f"{key}.".startswith(f"{each}.") for each in free)]:
        raise InputError(
            f"cannot resume {path} with changed settings: {listing(changed)}.\n"
            "Restore them, or start a new run with another --out."
        )
    if done is None or new["rounds"] == old["rounds"]:
        return
    if why := _tied_to_the_length(old, done):
        raise InputError(
            f"cannot change rounds from {old['rounds']} to {new['rounds']} in {path}: {why}.\n"
            f"Restore it. To go on from a finished run, start a new one with `start_from: {path}`."
        )
    if new["rounds"] <= done:
        raise InputError(
            f"cannot change rounds to {new['rounds']}: {path} has already run {done}.\n"
            f"Set rounds to {done + 1} or more."
        )


def _free_keys(old: Settings, new: Settings) -> list[str]:
    free = [*_FREE, *(_FOLLOW_THE_ROSTER if old.get("roster") != new.get("roster") else ())]
    if "patience" not in old:
        return [*free, "evaluate_every"]
    return [*free, "patience"] if "patience" in new else free


def _tied_to_the_length(settings: Settings, done: int) -> str | None:
    if "schedule" in settings["method"]:
        return "method.schedule sets each round's rate from the run's length"
    if settings.get("final_fit") and "patience" not in settings:
        return "under final_fit the run's length decides when the test rows join the training"
    if "privacy" in settings:
        return "the privacy budget is spread over the run's length"
    every = settings["evaluate_every"]
    if "patience" in settings and (every is None or (done == settings["rounds"] and done % every)):
        return "patience counts evaluations, which depend on the length unless evaluate_every is set and divides it"
    return None
