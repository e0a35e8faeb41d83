"""Everything that a coordinator must remember between rounds, and its checkpoints."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from steadfed_core.errors import InputError
from steadfed_core.methods.values import State
from steadfed_core.scaling import Summary
from steadfed_runtime import events, storage
from steadfed_server.rounds.exchange import Traffic
from steadfed_server.rounds.patience import Best

_FORMAT = 3
_STATE = "state."  # before the names of a method's own tensors
_KEPT = 2  # sites keep enough state to follow a coordinator one checkpoint back, and no further
_SPARE = ".spare.partial"  # an outdated checkpoint, for the next one to overwrite


@dataclass
class Progress:
    state: State
    last_accepted: dict[str, int]
    traffic: Traffic
    round: int = 0
    failed_rounds: int = 0
    seconds: float = 0.0
    not_finite: set[str] = field(default_factory=set)  # clients whose latest reply was not finite
    scaling: Summary | None = None
    log_sizes: dict[str, int] = field(default_factory=dict)
    members: list[str] = field(default_factory=list)  # the roster in force. `last_accepted` also has former members
    barred_since: dict[str, int] = field(default_factory=dict)  # the round, for those whom the reputation bars now
    best: Best | None = None  # under `patience`

    @classmethod
    def initial(cls, state: State, names: list[str]) -> "Progress":
        return cls(state, dict.fromkeys(names, 0), dict.fromkeys(names, (0, 0)), members=names)

    def seat(self, names: list[str], state: State) -> None:
        self.members, self.state = names, state
        self.last_accepted = dict.fromkeys(names, 0) | self.last_accepted
        self.traffic = dict.fromkeys(names, (0, 0)) | self.traffic
        self.not_finite &= set(names)

    def count(self, traffic: Traffic) -> None:
        add_traffic(self.traffic, traffic)


def add_traffic(total: Traffic, more: Traffic) -> None:
    for name, (up, down) in more.items():
        before = total.get(name, (0, 0))
        total[name] = (before[0] + up, before[1] + down)


def save(folder: Path, progress: Progress, *, durable: bool) -> None:
    state = progress.state
    tensors = {"x": state.x, "g": state.g} | {_STATE + name: tensor for name, tensor in state.tensors.items()}
    if progress.best is not None:
        tensors["best"] = progress.best.x
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    arrays["last_accepted"] = np.array(list(progress.last_accepted.values()), dtype=np.int64)
    arrays["traffic"] = np.array([progress.traffic[name] for name in progress.last_accepted], dtype=np.int64)
    if progress.scaling is not None:
        arrays["scaling"] = progress.scaling
    facts = {
        "format": _FORMAT,
        "roster": list(progress.last_accepted),  # whose rows `last_accepted` and `traffic` have
        "members": progress.members,
        "barred_since": progress.barred_since,
        "round": progress.round,
        "failed_rounds": progress.failed_rounds,
        "seconds": progress.seconds,
        "not_finite": sorted(progress.not_finite),
        "log_sizes": progress.log_sizes,
        "steps": state.steps,
        "numbers": dict(state.numbers),
    }
    if progress.best is not None:
        facts["best"] = {key: value for key, value in vars(progress.best).items() if key != "x"}
    path, spare = storage.checkpoint_path(folder, progress.round), folder / _SPARE
    storage.write_tensors(path, arrays, facts, durable=durable, instead_of=spare)
    with storage.writing(folder):
        for old in storage.checkpoint_rounds(folder)[:-_KEPT]:
            storage.checkpoint_path(folder, old).replace(spare)


def tidy(folder: Path) -> None:
    """After the last checkpoint."""
    with storage.writing(folder):
        (folder / _SPARE).unlink(missing_ok=True)


def load(folder: Path, names: list[str], device: torch.device) -> Progress | None:
    """The newest checkpoint that is whole, or None if the run stopped before its first."""
    damage: list[str] = []
    for round_number in reversed(storage.checkpoint_rounds(folder)):
        try:
            arrays, facts = storage.read_tensors(storage.checkpoint_path(folder, round_number), _FORMAT)
        except storage.DamagedFileError as error:
            damage.append(str(error))
            continue
        if damage:
            events.warn("damaged", f"{damage[0]} Going back to the checkpoint of round {round_number}.")
        if facts["format"] == 1:
            _upgrade_from_1(arrays, facts, names)
        if facts["format"] <= 2:  # its roster never changed, and nobody was barred
            facts |= {"members": facts["roster"], "barred_since": {}}
        x, g = (torch.tensor(arrays[name], device=device) for name in ("x", "g"))
        tensors = {
            name.removeprefix(_STATE): torch.tensor(array, device=device)
            for name, array in arrays.items()
            if name.startswith(_STATE)
        }
        fresh = Progress.initial(State(x, g, facts["steps"], tensors, facts["numbers"]), names)
        return Progress(
            fresh.state,
            fresh.last_accepted | dict(zip(facts["roster"], arrays["last_accepted"].tolist(), strict=True)),
            fresh.traffic | dict(zip(facts["roster"], map(tuple, arrays["traffic"].tolist()), strict=True)),
            facts["round"],
            facts["failed_rounds"],
            facts["seconds"],
            set(facts["not_finite"]),
            arrays.get("scaling"),
            facts["log_sizes"],
            facts["members"],
            facts["barred_since"],
            Best(x=torch.tensor(arrays["best"], device=device), **facts["best"]) if "best" in facts else None,
        )
    if damage:
        raise InputError(f"{' '.join(damage)} Restore a checkpoint from a backup, or start a new run.")
    return None


def _upgrade_from_1(arrays: dict[str, storage.Array], facts: dict[str, Any], names: list[str]) -> None:
    """Format 1 has a fixed place for each method's state, and takes the roster from the settings."""
    arrays |= {_STATE + name: arrays.pop(name) for name in ("previous", "momenta") if name in arrays}
    facts |= {"roster": names, "numbers": {name: facts[name] for name in ("full_norm", "recent_norms")}}
