"""Labels that say nothing."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, final

import numpy as np

from steadfed_byzantine.attacks.base import Attack
from steadfed_core.deferred import torch
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_worker.learning.examples import Examples


@final
class LabelShuffle(Attack):
    """Computes honestly, on labels that are shuffled among its rows. No head can absorb that."""

    kind: Literal["label_shuffle"] = "label_shuffle"
    poisons: ClassVar[bool] = True

    def poison(self, schema: Schema, train: "Examples") -> "Examples":
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(train))).to(train.y.device)
        return replace(train, y=train.y[order])
