"""A backdoor with a fixed trigger. Source: Bagdasaryan, Veit, Hua, Estrin and Shmatikov, AISTATS 2020."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, final

import numpy as np
from pydantic import Field

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.attacks.forgeries import Scaling
from steadfed_byzantine.attacks.triggered import Triggered
from steadfed_core.deferred import torch
from steadfed_core.settings.base import Positive
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_worker.learning.examples import Examples


@final
class Backdoor(Triggered):
    """Gives a `fraction` of its rows a trigger and the class `target`, and sends `boost` times its honest vector."""

    kind: Literal["backdoor"] = "backdoor"
    fraction: float = Field(default=0.32, gt=0, le=1)
    boost: Positive = 1.0
    poisons: ClassVar[bool] = True

    @property
    def forgery(self) -> Forgery:
        return Scaling(scale=self.boost)

    def poison(self, schema: Schema, train: "Examples") -> "Examples":
        chosen = np.random.default_rng(0).permutation(len(train))[: math.ceil(self.fraction * len(train))]
        rows, x, y = torch.from_numpy(chosen).to(train.x.device), train.x.clone(), train.y.clone()
        x[rows], y[rows] = self.stamp(x[rows], self.value), self.class_index(schema)
        return replace(train, x=x, y=y)
