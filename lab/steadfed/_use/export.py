"""A site's model as one file, with its preprocessing: for plain PyTorch, or as ONNX."""

import io
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from steadfed._use.outputs import check_output
from steadfed._use.predict import head_of
from steadfed_core.columns import expand
from steadfed_core.columns.date import Date
from steadfed_core.errors import InputError
from steadfed_core.models.custom import CustomBackbone
from steadfed_core.models.linear import LinearMap
from steadfed_core.models.pretrained import PretrainedBackbone
from steadfed_core.settings.pretrained import Pretrained
from steadfed_runtime import storage
from steadfed_runtime.extras import require
from steadfed_worker.inference.scaler import Scaler
from steadfed_worker.inference.site_model import ALONE, MODEL, SiteModel

_FACTS = "steadfed.json"
_FARTHEST_MEAN = 1000  # in deviations; beyond it, float32 would round an input by 1e-4 of one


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


def is_onnx(out: Path) -> bool:
    return out.suffix.lower() == ".onnx"


def export(model: SiteModel, folder: Path, out: Path) -> dict[str, Any]:
    """The name of `out` picks the format, and the model's device is the file's. Returns the facts stored in it."""
    if is_onnx(out):
        require("onnx", "writing ONNX")
    check_output(out, folder / MODEL, folder / ALONE)
    module, facts = _Standalone(model, head_of(model, folder)).to(model.shared.device).eval(), _facts(model)
    for part in module.modules():
        if isinstance(part, PretrainedBackbone):
            part.widen()
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()  # they are views of one vector, which the format cannot say
        parameter.requires_grad_(False)
    if is_onnx(out):
        from steadfed._use.onnx_file import to_onnx

        facts["dtype"] = "float64" if _needs_float64(model) else "float32"
        trial = _trial_batch(model, facts["shape"]).to(getattr(torch, facts["dtype"]))
        content = to_onnx(module, trial, {_FACTS: json.dumps(facts)})
    else:
        content = _to_pt2(module, torch.zeros(2, *facts["shape"], device=model.shared.device), facts)
    storage.write_file(out, content)
    return facts


def _to_pt2(module: nn.Module, example: Tensor, facts: dict[str, Any]) -> bytes:
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    except Exception as error:
        raise InputError(
            f"torch.export cannot trace this backbone: {str(error).splitlines()[0]}. "
            "Remove branches on tensor values from its forward, or use `steadfed predict`."
        ) from None
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={_FACTS: json.dumps(facts)})
    return content.getvalue()


def _facts(model: SiteModel) -> dict[str, Any]:
    schema, threshold, weights = model.plan.data, model.plan.model.threshold, model.plan.model.class_weights
    backbone = model.plan.model.backbone
    return {
        "format": storage.FORMAT,
        "shape": schema.input_shape
        if schema.columns is None
        else (sum(each.raw_width for each in schema.kinds.values()),),
        "columns": schema.plain()["columns"],
        "raw": {name: kind.raw_form for name, kind in schema.kinds.items()},
        **({"tokeniser": _tokeniser(backbone)} if isinstance(backbone, Pretrained) and schema.texts else {}),
        "target": schema.target,
        "classes": schema.classes and list(schema.classes),
        "threshold": threshold if isinstance(threshold, float) else None,
        "class_weights": [weights.get(name, 1.0) for name in schema.classes or ()]
        if isinstance(weights, dict)
        else None,
    }


def _tokeniser(backbone: Pretrained) -> dict[str, str | None]:
    return {"name": backbone.for_sites().name, "revision": backbone.revision}


def _needs_float64(model: SiteModel) -> bool:
    """An ONNX input has one type. It is the usual float32, unless that would round dates, ids or large offsets."""
    schema, scaling = model.plan.data, model.plan.data.input_scaling
    is_offset = scaling and any(
        abs(mean) > _FARTHEST_MEAN * deviation for mean, deviation in zip(scaling.mean, scaling.deviation, strict=True)
    )
    has_ids = schema.raw_inputs and model.shared.pretrained is None
    return bool(is_offset or has_ids or any(isinstance(kind, Date) for kind in schema.kinds.values()))


def _trial_batch(model: SiteModel, shape: tuple[int, ...]) -> Tensor:
    """Ones, a mixture with zeros, and a missing value: valid as numbers, levels, pixels and ids alike."""
    batch = torch.ones(5, *shape)
    batch[2:].bernoulli_(0.7, generator=torch.Generator().manual_seed(0))
    batch.view(5, -1)[:, 0] = 1  # a sequence must not be all padding
    batch.view(5, -1)[-1, -1] = torch.nan
    return batch.to(model.shared.device)
