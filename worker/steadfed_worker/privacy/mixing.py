"""Refuses a user's module in which one row can change what becomes of another."""

import contextlib

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from steadfed_core.errors import InputError
from steadfed_core.models.shared import SharedModel

_ROWS = 5
_INSTEAD = "Use GroupNorm or LayerNorm in its place"


def check_rows_stay_apart(shared: SharedModel) -> None:
    """It runs on made-up rows only. A frozen BatchNorm passes, since it uses the statistics that it came with."""
    if shared.local is None or shared.custom is None:
        return
    layers = dict(shared.custom.module.named_modules())

    def refusal(name: str, fault: str, fix: str) -> InputError:
        which = f"the backbone's layer {name}" if name else "the backbone"
        return InputError(f"{which} ({type(layers[name]).__name__}) {fault}, which privacy cannot bound. {fix}.")

    shared.local.load({})
    with shared.training(0, _ROWS):
        live = {name: layer for name, layer in layers.items() if isinstance(layer, _NormBase) and layer.training}
    for name, layer in live.items():
        if isinstance(layer, _BatchNorm):
            raise refusal(name, "normalises each row by the others", f"{_INSTEAD}, or freeze it")
        if layer.track_running_stats:
            raise refusal(name, "keeps statistics of the rows", "Set its track_running_stats to False")
    for buffer in shared.local.learnt:
        name, _, attribute = buffer.rpartition(".")
        raise refusal(name, f"changes its buffer {attribute} as it trains", f"{_INSTEAD}, or keep the buffer fixed")
    if (mixing := _first_to_mix(shared, layers)) is not None:
        raise refusal(mixing, "lets the rows of a batch affect each other", f"{_INSTEAD}, or compute each row alone")


def _first_to_mix(shared: SharedModel, layers: dict[str, nn.Module]) -> str | None:
    """The first layer whose output for one row changes with the rest of the batch, if the features do."""
    assert shared.custom is not None
    example = shared.custom.example[0].to(shared.device)
    bits = torch.randint(2, (2, _ROWS, *example.shape), generator=torch.Generator().manual_seed(0)).to(example)
    bits.flatten(2)[:, :, 0] = 1  # a sequence of zeros may be all padding
    bits[1, 0], bits[1, 1:] = bits[0, 0], bits[1, 1:].maximum(bits[0, 1:])
    (before, seen), (after, again) = (_outputs(shared, layers, batch) for batch in bits)
    if _alike(before[0], after[0]):
        return None
    return next((name for name in seen if name in again and not _alike(seen[name], again[name])), "")


def _outputs(shared: SharedModel, layers: dict[str, nn.Module], batch: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The features; and each layer's output for the first row, in the order in which they finish."""
    names, firsts = {layer: name for name, layer in layers.items()}, dict[str, Tensor]()

    def note(layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.shape[:1] == (_ROWS,):
            firsts.setdefault(names[layer], output[0].clone())

    assert shared.local is not None
    with contextlib.ExitStack() as hooks, shared.training(0, _ROWS), torch.no_grad():
        for layer in names:
            if not isinstance(layer, torch.jit.ScriptModule):  # those take no hooks
                hooks.enter_context(layer.register_forward_hook(note))
        features = shared.features(batch)
    shared.local.load({})
    return features, firsts


def _alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first.float(), second.float(), 1e-3, 1e-4, equal_nan=True)
