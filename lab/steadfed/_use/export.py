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
from steadfed_core.scaling import input_limits
from steadfed_runtime import storage
from steadfed_worker.inference.site_model import MODEL, SiteModel


class _Standalone(nn.Module):
    """From raw values to class scores, or to the target in its own units."""

    mean: Tensor
    deviation: Tensor
    limit: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, model: SiteModel, head: LinearMap) -> None:
        super().__init__()
        self.backbone, self._schema, self._problem = model.shared.backbone, model.plan.data, model.plan.problem
        scaling, shape = self._schema.input_scaling, (-1, *[1] * (len(self._schema.input_shape) - 1))
        for name, values in {
            "mean": torch.tensor(scaling.mean if scaling else [0], dtype=torch.float64).view(shape),
            "deviation": torch.tensor(scaling.deviation if scaling else [1], dtype=torch.float64).view(shape),
            "limit": torch.tensor(input_limits(scaling), dtype=torch.float64).view(shape),
            "weight": head.weight,
            "bias": head.bias,
        }.items():
            self.register_buffer(name, values)

    def forward(self, raw: Tensor) -> Tensor:
        x, scaling = raw * torch.ones_like(self.mean[:1]), self._schema.input_scaling  # to float64, whatever came
        if self._schema.columns is not None:
            x = expand(self._schema.kinds, x, torch)
        x = ((x - self.mean) / self.deviation).nan_to_num(0.0)
        x = x if scaling is None else x.clamp(-self.limit, self.limit)
        x = x if isinstance(self.backbone, CustomBackbone) else x.float()
        scores = torch.addmm(self.bias, self.backbone(x), self.weight)
        return self._problem.estimates(scores)


def export(model: SiteModel, folder: Path, out: Path) -> None:
    check_output(out, folder / MODEL)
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
