"""A backdoor. Source: Bagdasaryan, Veit, Hua, Estrin and Shmatikov, AISTATS 2020."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, final

import numpy as np
from pydantic import Field

from steadfed_byzantine.attacks.base import Attack, Forgery
from steadfed_byzantine.attacks.forgeries import Scaling
from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.base import Count, Positive, suggest
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_worker.learning.examples import Examples


@final
class Backdoor(Attack):
    """Gives a `fraction` of its rows a trigger and the class `target`, and sends `boost` times its honest vector."""

    kind: Literal["backdoor"] = "backdoor"
    target: str | None = None  # by default the first class
    fraction: float = Field(default=0.32, gt=0, le=1)
    size: Count | None = None
    value: float = Field(default=3.0, ge=-1e6, le=1e6)
    boost: Positive = 1.0
    poisons: ClassVar[bool] = True

    @property
    def forgery(self) -> Forgery:
        return Scaling(scale=self.boost)

    def class_index(self, schema: Schema) -> int:
        return 0 if self.target is None else list(schema.classes or ()).index(self.target)

    def stamp(self, x: Tensor) -> Tensor:
        """Scaled inputs with the trigger: a square in an image's first corner, or else the first few inputs."""
        x = x.clone(memory_format=torch.contiguous_format)
        if x.ndim >= 3:
            side = self.size or min(5, max(1, min(x.shape[-2:]) // 4))
            x[..., :side, :side] = self.value
        else:
            x[:, : self.size or min(3, x.shape[1])] = self.value
        return x

    def poison(self, schema: Schema, train: "Examples") -> "Examples":
        chosen = np.random.default_rng(0).permutation(len(train))[: math.ceil(self.fraction * len(train))]
        rows, x, y = torch.from_numpy(chosen).to(train.x.device), train.x.clone(), train.y.clone()
        x[rows], y[rows] = self.stamp(x[rows]), self.class_index(schema)
        return replace(train, x=x, y=y)

    def unfit_for(self, schema: Schema) -> str | None:
        if schema.classes is not None and self.target is not None and self.target not in schema.classes:
            return f"the backdoor's target {self.target} is no class.\n{suggest(self.target, schema.classes)}"
        return super().unfit_for(schema)
