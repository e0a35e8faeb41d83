"""A site's finished model as one file: backbone, head and preprocessing, and its safety net if it has one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from steadfed_core.errors import InputError
from steadfed_core.models.linear import LinearMap
from steadfed_core.models.shared import SharedModel
from steadfed_core.problems import Problem, problem_of
from steadfed_core.problems.losses import Squared
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_runtime import events, storage
from steadfed_runtime.pretrained.files import files_of
from steadfed_worker.alone.blend import Blend
from steadfed_worker.alone.model import Alone
from steadfed_worker.learning.examples import Examples, collected, input_tensor, rows_at_once
from steadfed_worker.learning.resources import build_shared_model, with_own_backbone

MODEL = "model.safetensors"
ALONE = "alone.safetensors"  # in the same form, with no share for the federated model
_OWN = "site_head"
_ALONE = "alone."


@dataclass(frozen=True)
class SiteModel:
    """`plan.data` has the scaling. `head` is None in the coordinator's model, which belongs to no site."""

    plan: Plan
    shared: SharedModel
    head: LinearMap | None
    blend: Blend | None = None

    @property
    def problem(self) -> Problem:
        """It turns `scores` into estimates and answers."""
        return self.plan.problem if self.blend is None else on_estimates(self.plan)

    @property
    def is_federated(self) -> bool:
        return self.blend is None or self.blend.weight > 0

    def scores(self, unscaled: NDArray[Any], scaled: Tensor | None = None) -> Tensor:
        """`scaled` saves scaling the same inputs again."""
        if self.blend is None:
            return self._federated(unscaled, scaled)
        alone = self.blend.alone.estimates(unscaled)
        if not self.is_federated:
            return alone
        return self.blend.forward(self.plan.problem.estimates(self._federated(unscaled, scaled)), alone)

    def _federated(self, unscaled: NDArray[Any], x: Tensor | None) -> Tensor:
        assert self.head is not None
        if x is None:
            x = input_tensor(unscaled, self.plan.problem, self.shared.device)
        pieces = Examples(x, x, rows_at_once(x, self.plan.problem)).pieces()
        with torch.no_grad():
            return collected((self.head(self.shared.features(piece.x)) for piece in pieces), len(x))

    def save(self, folder: Path, name: str = MODEL, *, durable: bool = True) -> None:
        tensors, facts = self.shared.tensors() if self.is_federated else {}, {"plan": self.plan.plain()}
        if self.head is not None:
            tensors |= {f"{_OWN}.weight": self.head.weight.T, f"{_OWN}.bias": self.head.bias}
        if self.blend is not None:
            own, facts["alone"] = self.blend.alone.stored()
            tensors |= {_ALONE + key: tensor for key, tensor in own.items()}
            facts["blend"] = {"weight": self.blend.weight, "reach": self.blend.reach}
        arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        storage.write_tensors(folder / name, arrays, facts, durable=durable)

    @classmethod
    def load(cls, folder: Path, device: torch.device, backbone: Plugin | str | None = None) -> Self:
        """A site's own file remembers the backbone that the site named. The coordinator's makes it fetch nothing."""
        if (path := model_file(folder)) is None:
            raise InputError(
                f"{folder} has no {MODEL}. Pass a site's folder from a finished run, such as RUN/sites/NAME "
                "or STATE/studies/STUDY."
            )
        if path == folder / ALONE:
            events.warn("note", f"{folder} has no federated model, so the one that the site trained alone answers")
        arrays, facts = storage.read_tensors(path)
        plan, head, blend = Plan.model_validate(facts["plan"]), None, None
        tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        stated = plan.model.backbone
        if f"{_OWN}.weight" in tensors:
            head = LinearMap(tensors[f"{_OWN}.weight"].T.contiguous(), tensors[f"{_OWN}.bias"])
            backbone = backbone or (stated if isinstance(stated, Plugin) else getattr(stated, "name", None))
        elif backbone is None and isinstance(stated, Pretrained) and stated.can_be_fetched:
            backbone = files_of(stated, fetch=False).name
        plan = with_own_backbone(plan, backbone)
        shared = build_shared_model(plan, device)
        shared.restore(tensors)
        if "blend" in facts:
            own = {name.removeprefix(_ALONE): each for name, each in tensors.items() if name.startswith(_ALONE)}
            alone = Alone.restore(own, facts["alone"], plan.data, lambda: build_shared_model(plan, device))
            blend = Blend(alone, **facts["blend"])
        return cls(plan, shared, head, blend)


def model_file(folder: Path) -> Path | None:
    """The one that answers for a folder. Until a run finishes, that is the model trained alone, if there is one."""
    return next((path for path in (folder, folder / MODEL, folder / ALONE) if path.is_file()), None)


def on_estimates(plan: Plan) -> Problem:
    """The same task, for scores that are already estimates: one for each class, or the target in its own units."""
    schema = plan.data.model_copy(update={"scaling": None, "target_power": 1.0})
    return problem_of(schema, plan.model.model_copy(update={"loss": Squared()}))
