"""torch, imported at its first use.

A variant's settings and its mathematics share a file. Commands that only read settings, such as `init` and the
launcher of `run`, would otherwise spend a second or two and 200 MB on a library that they never call.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Tensor", "torch"]

if TYPE_CHECKING:
    import torch
    from torch import Tensor
else:

    class _Torch:
        def __getattr__(self, name: str) -> Any:
            value = getattr(importlib.import_module("torch"), name)
            setattr(self, name, value)
            return value

    torch = _Torch()
    Tensor = Any  # for annotations only; `isinstance` needs `torch.Tensor`
