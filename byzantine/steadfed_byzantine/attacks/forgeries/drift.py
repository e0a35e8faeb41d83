"""A push that never changes direction."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.tools import fixed_signs, unit
from steadfed_core.deferred import Tensor, torch

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Drift(Forgery):
    """One radius in a fixed `direction`. Lowering biases, or the last layer, silences ReLU units for good."""

    kind: Literal["drift"] = "drift"
    direction: Literal["random", "biases", "last_layer"] = "last_layer"
    reads_context: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        return now.origin + now.reach * unit(now.masked(now.remembered(self, lambda: self._whole(now))))

    def _whole(self, now: "RoundView") -> Tensor:
        x = now.update.point.x
        if self.direction == "random":
            return fixed_signs(x)
        whole = torch.zeros_like(x)
        named = now.client.resources.shared.named(whole)
        parts = {name: part for name, part in named.items() if name.startswith("backbone")} or named
        if self.direction == "biases":
            chosen = [part for name, part in parts.items() if name.endswith("bias")]
        else:
            layer = list(parts)[-1].rpartition(".")[0]
            chosen = [part for name, part in parts.items() if name.rpartition(".")[0] == layer]
        for part in chosen or parts.values():
            part.fill_(1)
        return whole
