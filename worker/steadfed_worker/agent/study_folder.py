"""Where a standing site keeps a study."""

import itertools
from pathlib import Path

from steadfed_runtime import events, storage


def folder_for(state: Path, study: str, run_id: str) -> Path:
    """For a run that the site has approved. What an earlier run of that name left is moved aside, and never deleted."""
    folder = state / "studies" / study
    if (folder / "site.json").exists() and storage.read_json(folder / "site.json")["run_id"] != run_id:
        places = (state / "earlier" / f"{study}-{number}" for number in itertools.count(1))
        aside = next(place for place in places if not place.exists())
        with storage.writing(aside):
            aside.parent.mkdir(exist_ok=True)
            folder.rename(aside)
        events.warn("note", f"the study has begun anew. What this site had of it is now in {aside}")
    return folder
