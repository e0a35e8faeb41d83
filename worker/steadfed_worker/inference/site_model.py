"""A site's finished model as one file: backbone, head and preprocessing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from steadfed_core.errors import InputError
from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime import storage
from steadfed_worker.learning.resources import build_shared_model, with_own_backbone

MODEL = "model.safetensors"
_OWN = "site_head"


@dataclass(frozen=True)
class SiteModel:
    """`plan.data` has the scaling. `head` is None in the coordinator's model, which belongs to no site."""

    plan: Plan
    shared: SharedModel
    head: LinearMap | None

    def save(self, folder: Path, *, durable: bool = True) -> None:
        own = {} if self.head is None else {f"{_OWN}.weight": self.head.weight.T, f"{_OWN}.bias": self.head.bias}
        arrays = {name: tensor.cpu().numpy() for name, tensor in (self.shared.tensors() | own).items()}
        storage.write_tensors(folder / MODEL, arrays, {"plan": self.plan.plain()}, durable=durable)

    @classmethod
    def load(cls, folder: Path, device: torch.device, backbone: Plugin | None = None) -> Self:
        """A site's own file remembers the custom backbone that the site named."""
        path = folder if folder.is_file() else folder / MODEL
        if not path.exists():
            raise InputError(
                f"{folder} has no {MODEL}. Pass a site's folder from a finished run, such as RUN/sites/NAME."
            )
        arrays, facts = storage.read_tensors(path)
        plan, head = Plan.model_validate(facts["plan"]), None
        tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        if f"{_OWN}.weight" in tensors:
            head = LinearMap(tensors[f"{_OWN}.weight"].T.contiguous(), tensors[f"{_OWN}.bias"])
            backbone = backbone or (plan.model.backbone if isinstance(plan.model.backbone, Plugin) else None)
        plan = with_own_backbone(plan, backbone)
        shared = build_shared_model(plan, device)
        shared.restore(tensors)
        return cls(plan, shared, head)
