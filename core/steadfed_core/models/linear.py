"""A fitted head."""

from dataclasses import dataclass

from steadfed_core.deferred import Tensor, torch


@dataclass(frozen=True)
class LinearMap:
    """From features to scores. It holds plain tensors, so no gradient flows into it."""

    weight: Tensor  # (features, outputs)
    bias: Tensor

    @classmethod
    def zero(cls, width: int, outputs: int, device: "torch.device") -> "LinearMap":
        return cls(torch.zeros(width, outputs, device=device), torch.zeros(outputs, device=device))

    @classmethod
    def copy_of(cls, layer: "torch.nn.Linear") -> "LinearMap":
        weight, bias = layer.weight.detach().T.contiguous().clone(), getattr(layer, "bias", None)
        return cls(weight, weight.new_zeros(weight.shape[1]) if bias is None else bias.detach().clone())

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)

    def __add__(self, other: "LinearMap") -> "LinearMap":
        return LinearMap(self.weight + other.weight, self.bias + other.bias)
