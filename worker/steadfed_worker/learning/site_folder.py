"""What a site keeps under --state: its secret, checkpoints and test split, and at the end its model and verdict."""

import secrets
from dataclasses import replace

import torch

from steadfed_core.errors import InputError
from steadfed_core.models.linear import LinearMap
from steadfed_core.randomness import generator
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events, storage
from steadfed_worker.consent.desk import Desk
from steadfed_worker.data.loading import split
from steadfed_worker.data.rows import Rows, held_count, hold_out
from steadfed_worker.data.splitting import lowest, marks_of
from steadfed_worker.diagnostics.record import Diagnostics
from steadfed_worker.diagnostics.verdict import SUMMARY, Verdict
from steadfed_worker.inference.site_model import ALONE, SiteModel
from steadfed_worker.learning.objective import Private
from steadfed_worker.learning.row_record import settle_split
from steadfed_worker.learning.update import Memory
from steadfed_worker.site import Site


class SiteFolder:
    """A memory is saved before its reply leaves, and counts only once a task names its round."""

    def __init__(self, site: Site, plan: Plan, device: torch.device) -> None:
        path, name, secret, durable = site.state, site.name, site.secret, site.durable
        self._site, self.is_kept = site, site.resumable  # a run that is thrown away saves the time of most files
        self._path, self._name, self._device, self._durable = path, name, device, durable
        identity = path / "site.json"
        self._is_new = not identity.exists()
        if self._is_new:
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot use {path} as --state: {error.strerror}.") from None
            facts = {"name": name, "run_id": plan.run_id, "secret": (secret or secrets.token_bytes(32)).hex()}
            storage.write_json(identity, facts | {"split": "content"}, private=True, durable=durable)
        stored = storage.read_json(identity)
        if (stored["name"], stored["run_id"]) != (name, plan.run_id):
            whose = "another run" if stored["name"] == name else f"the client {stored['name']}"
            raise InputError(f"{path} belongs to {whose}, and is never overwritten. Pass a new folder as --state.")
        self.secret = bytes.fromhex(stored["secret"])
        self._splits_by_content = "split" in stored  # an older folder drew its split from its secret
        self._on_disk = set(storage.checkpoint_rounds(path))
        self._in_memory: dict[int, Memory] = {}

    @property
    def min_rows(self) -> int:
        """The fewest rows that the site's policy lets a reply describe."""
        return 1 if self._site.consent is None else Desk(self._site.consent.desk).policy.min_rows

    def split(self, rows: Rows, schema: Schema) -> tuple[Rows, Rows]:
        """Training and test rows. They follow from the rows alone, so a site that loses this folder finds the same."""
        if not self.is_kept:
            return split(rows, schema, self.secret)
        marks, proposed = marks_of(rows), rows.is_train
        if proposed is None and self._splits_by_content:
            proposed = ~lowest(marks, held_count(len(rows), schema.test_fraction))
        elif proposed is None:
            proposed = hold_out(len(rows), schema.test_fraction, generator(self.secret, "split"))
        is_train = settle_split(self._site, marks, proposed, is_stated=rows.is_train is not None)
        return split(replace(rows, is_train=is_train), schema, self.secret)

    def recall(self, accepted: int) -> Memory:
        if accepted and self._is_new and self.is_kept:
            events.warn(
                "lost",
                f"{self._name} took part before, but {self._path} was empty. Its test rows are the same as then, "
                "provided that its data is, which can no longer be checked",
            )
        self._is_new = False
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
        if not tensors or not self.is_kept:
            return
        if accepted and accepted not in self._on_disk:
            lost = storage.checkpoint_path(self._path, accepted)
            events.warn("lost", f"{lost} is missing, so {self._name} starts its momentum and head afresh")
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        path = storage.checkpoint_path(self._path, round_number)
        # One older than `accepted` stays, in case the coordinator has to go back a checkpoint.
        keep = {round_number, *sorted(number for number in self._on_disk if number <= accepted)[-2:]}
        outdated = [storage.checkpoint_path(self._path, number) for number in self._on_disk - keep]
        spare = outdated.pop() if outdated else None
        storage.write_tensors(path, arrays, {"round": round_number}, durable=self._durable, instead_of=spare)
        for each in outdated:
            each.unlink(missing_ok=True)
        self._on_disk = keep

    def save_model(self, model: SiteModel) -> None:
        model.save(self._path, durable=self._durable)

    def save_alone(self, model: SiteModel) -> None:
        model.save(self._path, ALONE, durable=self._durable)

    @property
    def has_verdict(self) -> bool:
        return (self._path / SUMMARY).exists()

    def save_verdict(self, verdict: Verdict, diagnostics: Diagnostics, plan: Plan) -> None:
        diagnostics.save(self._path, durable=self._durable)
        verdict.save(self._path, self._name, plan, diagnostics, durable=self._durable)
