"""A module's trainable parameters as one float32 vector."""

import torch
from torch import Tensor, nn

from steadfed_core.errors import InputError


class FlatParameters:
    """The parameters are views of `x`, so that loading a vector is one copy. Tied ones appear in `x` once.

    A user's module is `unruly`: its parameters may have another dtype, and it may move them to other storage, as
    recurrent layers do on CUDA, or replace them. Each load copies the values into any that is not a view.
    """

    def __init__(self, module: nn.Module, *, unruly: bool) -> None:
        self._module, self._unruly = module, unruly
        self._parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not self._parameters:
            raise InputError("the backbone has no trainable parameter, so nothing is shared. Unfreeze some.")
        self._shapes = {name: p.shape for name, p in self._parameters.items()}
        self.x = torch.cat([p.detach().reshape(-1).float() for p in self._parameters.values()])
        self._views = self.named(self.x)
        for name, parameter in self._parameters.items():
            if parameter.dtype == torch.float32:
                parameter.data = self._views[name]
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()  # or cuDNN would copy them, and warn, at every call

    def named(self, x: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector, by parameter name."""
        pieces = x.split([shape.numel() for shape in self._shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)}

    def _current(self) -> list[nn.Parameter]:
        if not self._unruly:
            return list(self._parameters.values())
        found = dict(self._module.named_parameters(remove_duplicate=False))
        return [found[name] for name in self._parameters]

    def load(self, x: Tensor) -> None:
        self.x.copy_(x)
        if self._unruly:
            for parameter, view in zip(self._current(), self._views.values(), strict=True):
                if parameter.data_ptr() != view.data_ptr():
                    parameter.detach().copy_(view)

    def gradient(self, loss: Tensor) -> Tensor:
        pieces = torch.autograd.grad(loss, self._current(), materialize_grads=True)
        if self._unruly:
            pieces = tuple(piece.to_dense().float() for piece in pieces)
        return torch.cat([piece.reshape(-1) for piece in pieces])
