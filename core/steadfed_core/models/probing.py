"""Tries a user's module on made-up inputs, to learn what it takes without reading its code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from steadfed_core.models.local_state import Buffers

# An input that is easy to recognise further on, exact in every precision, and as an id is 0.
_MARK = 0.3671875
_ROUNDING = frozenset({"round", "floor", "ceil", "trunc", "round_", "floor_", "ceil_", "trunc_"})
_CASTS = frozenset({"long", "int", "short", "to", "type", "type_as", "as_tensor", "tensor"})

# What a module turns into integers: its input, or its input plus a whole number, which could also be binning.
Cast = Literal["input", "shifted"]


class Watch(TorchFunctionMode):
    """Counts the torch functions that succeed while it is entered, and sees whether they cast the mark to integers."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        self.cast: Cast | None = None
        self._marked: Cast | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        source = args[0] if name in _ROUNDING | _CASTS and args and isinstance(args[0], Tensor) else None
        before = source.detach().clone() if source is not None and source.is_floating_point() else None
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        if before is not None and isinstance(result, Tensor):
            to_integers = not result.is_floating_point() and result.dtype != torch.bool
            if (to_integers or name in _ROUNDING) and self._marked != "input" and (before % 1 == _MARK).any():
                self._marked = "input" if (before == _MARK).any() else "shifted"
            self.cast = self._marked if to_integers else self.cast
        return result


@contextmanager
def harmless(module: nn.Module) -> Iterator[None]:
    """What runs inside leaves the module's buffers, and the random numbers, as they were."""
    buffers = Buffers(module)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    finally:
        buffers.load({})


def runs_on(module: nn.Module, inputs: Tensor) -> bool:
    try:
        with harmless(module):
            module(inputs.clone())
    except Exception:  # whatever it raises, it does not take this
        return False
    return True


def cast_to_integers(module: nn.Module, like: Tensor) -> Cast | None:
    watch = Watch()
    with harmless(module), suppress(Exception), watch:  # it may reject such an input, after casting it
        module(torch.full_like(like, _MARK))
    return watch.cast
