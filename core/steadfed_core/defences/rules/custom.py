"""A user's own function as a rule."""

from typing import Literal, final

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.base import Rule
from steadfed_core.deferred import Tensor, torch
from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin


@final
class PluginRule(Rule, Plugin):
    """Calls `name(vectors, f, **options)` on an (n, d) tensor."""

    kind: Literal["custom"] = "custom"

    def combine(self, points: PointSet, f: int) -> Tensor:
        rows = points.rows()
        result = self.call(rows, f)
        if not isinstance(result, torch.Tensor) or result.shape != rows.shape[1:]:
            raise InputError(f"{self.name} must map an (n, d) tensor and f to a (d,) tensor.")
        return result.detach().to(rows, copy=True)

    @property
    def label(self) -> str:
        return self.name
