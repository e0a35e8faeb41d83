"""A site's model as one file that plain PyTorch loads."""

import io
import json
from pathlib import Path

import torch
from torch import Tensor, nn

from steadfed._use.outputs import check_output
from steadfed._use.predict import head_of
from steadfed_core.columns import expand
from steadfed_core.errors import InputError
from steadfed_core.models.custom import CustomBackbone
from steadfed_core.models.linear import LinearMap
from steadfed_runtime import storage
from steadfed_worker.inference.scaler import Scaler
from steadfed_worker.inference.site_model import ALONE, MODEL, SiteModel


class _Standalone(nn.Module):
    """From raw values to class scores, or to the target in its own units."""

    weight: Tensor
    bias: Tensor

    def __init__(self, model: SiteModel, head: LinearMap) -> None:
        super().__init__()
        self._schema, self._problem, self._blended = model.plan.data, model.plan.problem, model.problem
        self.backbone, self.blend = model.shared.backbone if model.is_federated else None, model.blend
        self.scaler = Scaler(self._schema.input_scaling, len(self._schema.input_shape))
        self.register_buffer("weight", head.weight)
        self.register_buffer("bias", head.bias)

    def forward(self, raw: Tensor) -> Tensor:
        x = raw * torch.ones_like(self.scaler.mean[:1])  # to float64, whatever came
        if self._schema.columns is not None:
            x = expand(self._schema.kinds, x, torch)
        if self.blend is None:
            return self._federated(x)
        alone = self.blend.alone(x)
        return self._blended.estimates(alone if self.backbone is None else self.blend(self._federated(x), alone))

    def _federated(self, unscaled: Tensor) -> Tensor:
        assert self.backbone is not None
        x = self.scaler(unscaled)
        x = x if isinstance(self.backbone, CustomBackbone) else x.float()
        return self._problem.estimates(torch.addmm(self.bias, self.backbone(x), self.weight))


def export(model: SiteModel, folder: Path, out: Path) -> None:
    check_output(out, folder / MODEL, folder / ALONE)
    schema, module = model.plan.data, _Standalone(model, head_of(model, folder)).eval()
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()  # they are views of one vector, which the format cannot say
        parameter.requires_grad_(False)
    shape = schema.input_shape if schema.columns is None else (len(schema.columns),)
    try:
        program = torch.export.export(module, (torch.zeros(2, *shape),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    except Exception as error:
        raise InputError(
            f"torch.export cannot trace this backbone: {str(error).splitlines()[0]}. "
            "Remove branches on tensor values from its forward, or use `steadfed predict`."
        ) from None
    threshold, weights = model.plan.model.threshold, model.plan.model.class_weights
    facts = {
        "format": storage.FORMAT,
        "shape": shape,
        "columns": schema.plain()["columns"],
        "raw": {name: kind.raw_form for name, kind in schema.kinds.items()},
        "target": schema.target,
        "classes": schema.classes and list(schema.classes),
        "threshold": threshold if isinstance(threshold, float) else None,
        "class_weights": [weights.get(name, 1.0) for name in schema.classes or ()]
        if isinstance(weights, dict)
        else None,
    }
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={"steadfed.json": json.dumps(facts)})
    storage.write_file(out, content.getvalue())
