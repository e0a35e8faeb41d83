"""What a site keeps under --state: its secret, its checkpoints, and at the end its model and diagnostics."""

import secrets
from collections.abc import Callable

import torch

from steadfed_core.errors import InputError
from steadfed_core.models.linear import LinearMap
from steadfed_core.settings.federation import Plan
from steadfed_runtime import events, storage
from steadfed_worker.diagnostics.record import Diagnostics
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.objective import Private
from steadfed_worker.learning.update import Memory
from steadfed_worker.site import Site


class SiteFolder:
    """A memory is saved before its reply leaves, and counts only once a task names its round."""

    def __init__(self, site: Site, plan: Plan, device: torch.device) -> None:
        path, name, secret, durable, self._resumable = site.state, site.name, site.secret, site.durable, site.resumable
        self._path, self._name, self._device, self._durable = path, name, device, durable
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
        if accepted not in self._on_disk:
            return Memory()
        path = storage.checkpoint_path(self._path, accepted)
        try:
            arrays, _ = storage.read_tensors(path)
        except storage.DamagedFileError as error:
            raise InputError(f"{error} Restore it, or delete it to go on with a fresh momentum and head.") from None
        found = {name: torch.tensor(array, device=self._device) for name, array in arrays.items()}
        weight, bias = found.pop("head.weight", None), found.pop("head.bias", None)
        head = None if weight is None or bias is None else LinearMap(weight.T.contiguous(), bias)
        buffers = {name.removeprefix("buffer."): found.pop(name) for name in list(found) if name.startswith("buffer.")}
        return Memory(found, Private(head, buffers))

    def remember(self, accepted: int, round_number: int, memory: Memory) -> None:
        """`memory` follows from that of round `accepted`. Any other after `accepted` is rolled back."""
        self._in_memory = {accepted: self.recall(accepted), round_number: memory}
        tensors = {f"buffer.{name}": buffer for name, buffer in memory.private.buffers.items()}
        if (head := memory.private.head) is not None:
            tensors |= {"head.weight": head.weight.T, "head.bias": head.bias}
        tensors |= memory.tensors
        if not tensors or not self._resumable:
            return
        if accepted and accepted not in self._on_disk:
            lost = storage.checkpoint_path(self._path, accepted)
            events.warn("lost", f"{lost} is missing, so {self._name} starts its momentum and head afresh")
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        path = storage.checkpoint_path(self._path, round_number)
        storage.write_tensors(path, arrays, {"round": round_number}, durable=self._durable)
        # One older than `accepted` stays, in case the coordinator has to go back a checkpoint.
        keep = {round_number, *sorted(number for number in self._on_disk if number <= accepted)[-2:]}
        for number in self._on_disk - keep:
            storage.checkpoint_path(self._path, number).unlink(missing_ok=True)
        self._on_disk = keep

    def save_model(self, model: SiteModel) -> None:
        model.save(self._path, durable=self._durable)

    def save_diagnostics(self, diagnose: Callable[[], Diagnostics]) -> None:
        """A run that is thrown away saves the time."""
        if self._resumable:
            diagnose().save(self._path, durable=self._durable)
