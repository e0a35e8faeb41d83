"""Builds a user's own backbone, and makes it look like a built-in one: a batch in, float32 features out."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from steadfed_core.errors import InputError, listing
from steadfed_core.models import probing
from steadfed_core.settings.plugin import Plugin

_FEATURES = ("features", "embedding", "embeddings", "pooler_output", "last_hidden_state")


class CustomBackbone(nn.Module):
    """Gives `module` its input in the dtype and shape that it takes, and picks the features from its output.

    `ids` is set if the module looks its input up, as an embedding does, rather than computing with it.
    """

    def __init__(self, plugin: Plugin, module: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.module, self._name, self._shape = module, plugin.name, shape
        example, outputs = _first_input(plugin, module, shape)
        self.example, self._dtype = example.float(), example.dtype
        if _lazy(module):  # some layers may run only in training
            with plugin.blamed(), torch.no_grad():
                module.train()
                module(example.clone())
                module.eval()
        if unused := _lazy(module):
            raise InputError(f"{plugin.name} never runs the lazy layers of {listing(unused)}. Remove them.")
        found = _tensors(outputs)
        fitting = [at for at, each in enumerate(found) if each.is_floating_point() and each.shape[:1] == (2,)]
        if not fitting or not found[fitting[0]].numel():
            raise InputError(f"{plugin.name} must map a batch of inputs to floats of the shape (batch, features).")
        self._output, self.width = fitting[0], found[fitting[0]][0].numel()
        self.ids = probing.cast_to_integers(module, example) if self._dtype.is_floating_point else "input"
        wide = (torch.int64, torch.float64) if self.ids == "input" else ()  # float32 rounds ids above 2²⁴
        self._as_given = [dtype for dtype in wide if probing.runs_on(module, example.to(dtype))]

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.shape[0]
        dtype = inputs.dtype if inputs.dtype in self._as_given else self._dtype
        given = inputs.reshape(rows, *self._shape).to(dtype, copy=True)  # it may write to its input
        if not (dtype.is_floating_point or torch.compiler.is_compiling() or (given == inputs.view_as(given)).all()):
            raise InputError(f"{self._name} takes integers, but some inputs have fractions. Give it whole-number ids.")
        found = _tensors(self.module(given))
        return found[min(self._output, len(found) - 1)].reshape(rows, self.width).float()


def build_custom(plugin: Plugin, shape: Sequence[int]) -> tuple[CustomBackbone, int]:
    """`plugin(shape, **options)` gives the module.

    Examples with two axes are read as images of one channel. A module that fails on those gets them without it.
    """
    try:
        backbone = _build(plugin, tuple(shape))
    except InputError as error:
        if len(shape) != 3 or shape[0] != 1:
            raise
        try:
            backbone = _build(plugin, tuple(shape[1:]))
        except InputError:
            raise error from None
    return backbone, backbone.width


def _build(plugin: Plugin, shape: tuple[int, ...]) -> CustomBackbone:
    module = plugin.call(shape)
    if not isinstance(module, nn.Module):
        raise InputError(f"{plugin.name} gave a {type(module).__name__}, but a backbone is a torch.nn.Module.")
    if odd := [name for name, p in module.named_parameters() if p.requires_grad and (p.is_complex() or p.is_sparse)]:
        raise InputError(f"{plugin.name} trains {listing(odd)}, which is complex or sparse. Store it as dense floats.")
    with plugin.blamed():
        module.cpu()
        module.eval()
    return CustomBackbone(plugin, module, shape)


def _first_input(plugin: Plugin, module: nn.Module, shape: tuple[int, ...]) -> tuple[Tensor, Any]:
    """A batch that the module runs on, and its output. If there is none, the attempt that got furthest is reported.

    Ones are tried after zeros, which a module may take for a sequence that is all padding.
    """
    own = [each.dtype for each in (*module.parameters(), *module.buffers()) if each.is_floating_point()]
    failures = []
    for dtype, value in product(dict.fromkeys([torch.float32, *own, torch.int64]), (0, 1)):
        inputs, watch = torch.full((2, *shape), value, dtype=dtype), probing.Watch()
        given = inputs.clone()
        try:
            with plugin.blamed(), torch.no_grad(), watch:
                return inputs, module(given)
        except InputError as error:
            failures.append((watch.calls, f"{error} Its input was {dtype}, of the shape {[2, *shape]}."))
    raise InputError(max(failures, key=lambda failure: failure[0])[1])


def _lazy(module: nn.Module) -> list[str]:
    return [name for name, each in (*module.named_parameters(), *module.named_buffers()) if nn.parameter.is_lazy(each)]


def _tensors(output: Any) -> list[Tensor]:
    """Those in a tuple, a dict or a dataclass, in order; but first any with a name such as `features`."""
    if isinstance(output, Tensor):
        return [output]
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    if isinstance(output, Mapping):
        output = [output[key] for key in dict.fromkeys([*_FEATURES, *output]) if key in output]
    return [tensor for part in output for tensor in _tensors(part)] if isinstance(output, list | tuple) else []
