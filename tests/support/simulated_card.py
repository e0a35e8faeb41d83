"""A stand-in for a GPU that computes real values: CPU tensors, some of which are marked as being on the card.

It refuses what CUDA refuses: an operation on tensors from both sides, and NumPy's view of one on the card. So it finds
misplaced tensors in code that branches on values, which the meta device cannot run. It says nothing of CUDA's kernels.
"""

import contextlib

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from steadfed_runtime import cards

CARD, HOST = torch.device("meta"), torch.device("cpu")
_INDEXING = ("__getitem__", "__setitem__")
_ACROSS = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as", "grad")


def _storage(tensor):
    with contextlib.suppress(NotImplementedError, RuntimeError):  # sparse, or inside torch.func
        return tensor.untyped_storage()


def _on_card(tensor):
    return getattr(_storage(tensor), "on_card", False)


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and _storage(leaf) is not None]


def _marked(result):
    for tensor in _tensors(result):
        _storage(tensor).on_card = True
    return result


class Card(TorchFunctionMode):
    """`used` counts the operations that ran on it."""

    used = 0

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and _on_card(args[0]) and function.__self__ in (Tensor.device, Tensor.is_cpu):
            return CARD if function.__self__ is Tensor.device else False
        if name in ("numpy", "__array__") and _on_card(args[0]):
            raise TypeError("a tensor on the card cannot become a NumPy array")
        if name in ("to", "cpu"):
            return self._moved(name, *args, **kwargs)
        if kwargs.get("device") is not None and name != "_parse_to":
            to_card, kwargs["device"] = torch.device(kwargs["device"]) == CARD, HOST
            result = function(*args, **kwargs)
            return _marked(result.clone()) if to_card else result.clone()
        given = _tensors(args, kwargs)
        if not any(map(_on_card, given)) or name in _ACROSS[:-1]:
            return function(*args, **kwargs)
        self.used += 1
        if name in _INDEXING:
            strays = [] if _on_card(args[0]) else [each for each in _tensors(args[1]) if _on_card(each) and each.ndim]
        else:
            strays = [each for each in given if not _on_card(each) and each.ndim and name not in _ACROSS]
        if strays:
            raise RuntimeError(f"{name} got tensors from both the card and the host")
        result = function(*args, **kwargs)
        return result if name in _INDEXING and not _on_card(args[0]) else _marked(result)

    def _moved(self, name, tensor, *args, **kwargs):
        like = args[0] if args and isinstance(args[0], Tensor) else None
        rest = {key: kwargs.pop(key) for key in ("copy", "memory_format") if key in kwargs}
        device, dtype = (HOST, None) if name == "cpu" else torch._C._nn._parse_to(*args, **kwargs)[:2]
        to_card = _on_card(like) if like is not None else _on_card(tensor) if device is None else device == CARD
        rest["copy"] = rest.get("copy", False) or to_card != _on_card(tensor)
        result = tensor.to(dtype or tensor.dtype, **rest)
        return _marked(result) if to_card else result


def _vmap(*how, vmap=torch.func.vmap, **options):
    """Tensors have no storage inside torch.func, so its results would lose their mark."""

    def mapped(*args):
        result = vmap(*how, **options)(*args)
        return _marked(result) if any(map(_on_card, _tensors(args))) else result

    return mapped


def _autocast(device_type, *rest, autocast=torch.autocast, **options):
    """PyTorch has none for the meta device, so the stand-in stays in float32."""
    return contextlib.nullcontext() if device_type == CARD.type else autocast(device_type, *rest, **options)


@contextlib.contextmanager
def installed(monkeypatch):
    """In this thread, the device `cuda` is then the stand-in."""
    find = cards.find
    monkeypatch.setattr(cards, "find", lambda name, turn=0: find(name) if name == "cpu" else cards.Found("meta", "it"))
    monkeypatch.setattr(torch.func, "vmap", _vmap)
    monkeypatch.setattr(torch, "autocast", _autocast)
    with Card() as card:
        yield card
