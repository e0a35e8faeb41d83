"""What a site keeps under --state: its secret, its checkpoints, and at the end its model."""

import secrets
from pathlib import Path

import torch
from torch import Tensor

from steadfed_core import events, storage
from steadfed_core.errors import InputError
from steadfed_core.settings.federation import Plan
from steadfed_worker.heads import Head
from steadfed_worker.methods import Memory

MODEL = "model.safetensors"


class SiteFolder:
    """A memory is saved before its reply leaves, and counts only once a task names its round."""

    def __init__(
        self, path: Path, name: str, plan: Plan, device: torch.device, *, secret: bytes | None, durable: bool
    ) -> None:
        self._path, self._name, self._plan, self._device, self._durable = path, name, plan, device, durable
        identity = path / "site.json"
        if not identity.exists():
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot use {path} as --state: {error.strerror}.") from None
            facts = {"name": name, "run_id": plan.run_id, "secret": (secret or secrets.token_bytes(32)).hex()}
            storage.write_json(identity, facts, private=True, durable=durable)
        stored = storage.read_json(identity)
        if (stored["name"], stored["run_id"]) != (name, plan.run_id):
            whose = "another run" if stored["name"] == name else f"the client {stored['name']}"
            raise InputError(f"{path} belongs to {whose}, and is never overwritten. Pass a new folder as --state.")
        self.secret = bytes.fromhex(stored["secret"])
        self._on_disk = set(storage.checkpoint_rounds(path))
        self._in_memory: dict[int, Memory] = {}

    def recall(self, accepted: int) -> Memory:
        if accepted not in self._in_memory:
            self._in_memory[accepted] = self._read(accepted) if accepted else Memory()
        return self._in_memory[accepted]

    def _read(self, accepted: int) -> Memory:
        if self._plan.method.kind == "marina" and self._plan.model.head.kind != "sgd":
            return Memory()
        path = storage.checkpoint_path(self._path, accepted)
        if accepted not in self._on_disk:
            events.warn("lost", f"{path} is missing, so {self._name} starts its momentum and head afresh")
            return Memory()
        try:
            arrays, _ = storage.read_tensors(path)
        except storage.DamagedFileError as error:
            raise InputError(f"{error} Restore it, or delete it to go on with a fresh momentum and head.") from None
        found = {name: torch.tensor(array, device=self._device) for name, array in arrays.items()}
        head = Head(found["head.weight"].T.contiguous(), found["head.bias"]) if "head.weight" in found else None
        return Memory(found.get("momentum"), head)

    def remember(self, accepted: int, round_number: int, memory: Memory) -> None:
        """`memory` follows from that of round `accepted`. Any other after `accepted` is rolled back."""
        self._in_memory = {accepted: self.recall(accepted), round_number: memory}
        tensors = _head_tensors(memory.head) | ({} if memory.momentum is None else {"momentum": memory.momentum})
        if not tensors:
            return
        self._write(storage.checkpoint_path(self._path, round_number), tensors, {"round": round_number})
        # One older than `accepted` stays, in case the coordinator has to go back a checkpoint.
        keep = {round_number, *sorted(number for number in self._on_disk if number <= accepted)[-2:]}
        for number in self._on_disk - keep:
            storage.checkpoint_path(self._path, number).unlink(missing_ok=True)
        self._on_disk = keep

    def save_model(self, weights: dict[str, Tensor], head: Head | None) -> None:
        self._write(self._path / MODEL, weights | _head_tensors(head), {"plan": self._plan.plain()})

    def _write(self, path: Path, tensors: dict[str, Tensor], facts: dict[str, object]) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        storage.write_tensors(path, arrays, facts, durable=self._durable)


def _head_tensors(head: Head | None) -> dict[str, Tensor]:
    """Laid out as a shared head is, like torch.nn.Linear."""
    return {} if head is None else {"head.weight": head.weight.T, "head.bias": head.bias}
