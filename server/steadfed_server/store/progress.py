"""Everything that a coordinator must remember between rounds, and its checkpoints."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from steadfed_core.errors import InputError
from steadfed_core.scaling import Summary
from steadfed_runtime import events, storage
from steadfed_server.rounds.exchange import Traffic
from steadfed_server.rounds.methods import State

_KEPT = 2  # sites keep enough state to follow a coordinator one checkpoint back, and no further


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

    @classmethod
    def initial(cls, state: State, names: list[str]) -> "Progress":
        return cls(state, dict.fromkeys(names, 0), dict.fromkeys(names, (0, 0)))

    def count(self, traffic: Traffic) -> None:
        add_traffic(self.traffic, traffic)


def add_traffic(total: Traffic, more: Traffic) -> None:
    for name, (up, down) in more.items():
        before = total.get(name, (0, 0))
        total[name] = (before[0] + up, before[1] + down)


def save(folder: Path, progress: Progress, *, durable: bool) -> None:
    state = progress.state
    tensors = {"x": state.x, "g": state.g, "previous": state.previous, "momenta": state.momenta}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items() if tensor is not None}
    arrays["last_accepted"] = np.array(list(progress.last_accepted.values()), dtype=np.int64)
    arrays["traffic"] = np.fromiter(chain.from_iterable(progress.traffic.values()), np.int64).reshape(-1, 2)
    if progress.scaling is not None:
        arrays["scaling"] = progress.scaling
    facts = {
        "round": progress.round,
        "failed_rounds": progress.failed_rounds,
        "seconds": progress.seconds,
        "not_finite": sorted(progress.not_finite),
        "log_sizes": progress.log_sizes,
        "steps": state.steps,
        "full_norm": state.full_norm,
        "recent_norms": state.recent_norms,
    }
    storage.write_tensors(storage.checkpoint_path(folder, progress.round), arrays, facts, durable=durable)
    for old in storage.checkpoint_rounds(folder)[:-_KEPT]:
        storage.checkpoint_path(folder, old).unlink()


def load(folder: Path, names: list[str], device: torch.device) -> Progress | None:
    """The newest checkpoint that is whole, or None if the run stopped before its first."""
    damage: list[str] = []
    for round_number in reversed(storage.checkpoint_rounds(folder)):
        try:
            arrays, facts = storage.read_tensors(storage.checkpoint_path(folder, round_number))
        except storage.DamagedFileError as error:
            damage.append(str(error))
            continue
        if damage:
            events.warn("damaged", f"{damage[0]} Going back to the checkpoint of round {round_number}.")
        x, g, previous, momenta = (
            torch.tensor(arrays[name], device=device) if name in arrays else None
            for name in ("x", "g", "previous", "momenta")
        )
        assert x is not None
        assert g is not None
        return Progress(
            State(x, g, previous, facts["steps"], facts["full_norm"], tuple(facts["recent_norms"]), momenta),
            dict(zip(names, arrays["last_accepted"].tolist(), strict=True)),
            dict(zip(names, map(tuple, arrays["traffic"].tolist()), strict=True)),
            facts["round"],
            facts["failed_rounds"],
            facts["seconds"],
            set(facts["not_finite"]),
            arrays.get("scaling"),
            facts["log_sizes"],
        )
    if damage:
        raise InputError(f"{' '.join(damage)} Restore a checkpoint from a backup, or start a new run.")
    return None
