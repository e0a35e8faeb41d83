"""Statistics for the coordinator's model, which has none: buffers such as BatchNorm's never leave the sites."""

from pathlib import Path

import torch

from steadfed_core.errors import InputError, listing
from steadfed_core.models.shared import SharedModel
from steadfed_runtime import events, storage


def borrow_buffers(shared: SharedModel, model_file: Path) -> None:
    """If the backbone learns any, load those of the most typical site among the run's `sites/`."""
    if shared.local is None or not (learnt := shared.local.learnt):
        return
    sites = {}
    for file in sorted(model_file.parent.glob(f"sites/*/{model_file.name}")):
        arrays, _ = storage.read_tensors(file)
        sites[file.parent] = {
            name: torch.tensor(arrays[f"backbone.{name}"], device=shared.device)
            for name in (*learnt, *shared.local.buffers())
            if f"backbone.{name}" in arrays
        }
    if not sites:
        raise InputError(
            f"{model_file} is the coordinator's model, and lacks what each site measures on its own rows, as BatchNorm "
            f"does: {listing(learnt, 3)}. Pass a site's folder, or make one with `steadfed personalize`."
        )
    distance = torch.zeros(len(sites), device=shared.device)
    for name in learnt:
        own = [buffers[name].flatten().float() for buffers in sites.values() if name in buffers]
        if len(own) == len(sites) and len({len(each) for each in own}) == 1:
            apart = (torch.stack(own) - torch.stack(own).median(dim=0).values).norm(dim=1).nan_to_num(torch.inf)
            distance += torch.searchsorted(apart.sort().values, apart)  # ranks, as buffers have units of their own
    folder = list(sites)[int(distance.argmin())]
    shared.local.load(sites[folder])
    events.warn(
        "note",
        f"each site has its own {listing(learnt, 2)}; using those of the most typical, {folder}. "
        "For one site's rows, that site's folder fits better",
    )
