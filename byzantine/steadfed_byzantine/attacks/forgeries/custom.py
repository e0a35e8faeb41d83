"""A user's own function as an attack."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor, torch
from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class PluginForgery(Forgery, Plugin):
    """Calls `name(honest, own, **options)` on an (h, d) and a (d,) tensor, both float64."""

    kind: Literal["custom"] = "custom"
    is_individual: ClassVar[bool] = True

    @classmethod
    def stress_options(cls, kind: str) -> list[dict[str, Any]]:
        return []

    def forge(self, now: "RoundView") -> Tensor:
        forged = self.call(now.honest.double(), now.own)
        if not isinstance(forged, torch.Tensor) or forged.shape != now.own.shape:
            raise InputError(f"{self.name} must map an (h, d) and a (d,) tensor to a (d,) tensor.")
        return forged.detach().to(now.own)
