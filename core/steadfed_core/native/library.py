"""Loads the kernels that were compiled for this processor, and calls them."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from steadfed_core.deferred import Tensor, torch

_INTERFACE = 3  # as in kernels.c
_BUILDS = {"AVX512": "libkernels-avx512.so", "AVX2": "libkernels-avx2.so"}


@cache
def load() -> ctypes.CDLL | None:
    """The build for the instructions that torch uses, which ATEN_CPU_CAPABILITY can narrow."""
    name = _BUILDS.get(torch.backends.cpu.get_cpu_capability(), "libkernels.so")
    try:
        library = ctypes.CDLL(str(Path(__file__).with_name(name)))
        # In a checkout, it may have been compiled from other sources than these.
        return library if ctypes.c_int.in_dll(library, "interface").value == _INTERFACE else None
    except (OSError, ValueError):
        return None


def takes(*tensors: Tensor) -> bool:
    plain = all(t.is_cpu and t.dtype == torch.float32 and t.stride(-1) == 1 and not t.is_neg() for t in tensors)
    return plain and load() is not None


@cache
def _kernel(library: ctypes.CDLL, name: str, parameters: int) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * parameters)((name, library))


def call(name: str, *arguments: int | NDArray[Any]) -> None:
    """An array stands for its address."""
    addresses = [value if isinstance(value, int) else value.ctypes.data for value in arguments]
    _kernel(load(), name, len(arguments))(*addresses)
