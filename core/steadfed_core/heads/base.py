"""What every head is."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from steadfed_core.deferred import Tensor, torch
from steadfed_core.models.linear import LinearMap
from steadfed_core.problems.base import Problem
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.variant import Variant

if TYPE_CHECKING:
    from steadfed_core.settings.model import Model


@dataclass(frozen=True)
class Features:
    """Some of a site's rows as the backbone maps them, and what a head needs to judge them."""

    z: Tensor
    y: Tensor
    problem: Problem
    common_layer: "torch.nn.Linear | None"

    @property
    def wanted(self) -> Tensor:
        return self.problem.wanted(self.y, self.z)

    def common(self) -> LinearMap:
        """A copy of the common head; zero if there is none."""
        if self.common_layer is None:
            return LinearMap.zero(self.z.shape[1], self.problem.outputs, self.z.device)
        return LinearMap.copy_of(self.common_layer)


class Head(Variant):
    """How scores come from features. A site's own part never leaves it.

    In a round, `fit` makes that part from one batch, and `loss` is differentiated on another with the part fixed.
    """

    has_common: ClassVar[bool] = False  # whether `common_layer` gives one
    is_carried: ClassVar[bool] = False  # whether the next round's `fit` starts from this round's

    def common_layer(self, width: int, outputs: int) -> "torch.nn.Linear | None":
        """The part that all sites share and train, if there is one."""
        return None

    @abstractmethod
    def fit_size(self, batch_size: int) -> int:
        """How many rows `fit` takes in a round, given the method's batch size; 0 if nothing is fitted."""

    @abstractmethod
    def fit(self, rows: Features, start: LinearMap | None) -> LinearMap:
        """The site's own part."""

    def loss(self, rows: Features, own: LinearMap | None) -> Tensor:
        """What the shared parameters are trained on. `own` is None if nothing was fitted."""
        assert own is not None
        return rows.problem.training_loss(own(rows.z), rows.y)

    @abstractmethod
    def final(self, rows: Features, start: LinearMap | None, batch_size: int, rng: np.random.Generator) -> LinearMap:
        """The whole map from features to scores, from all of a site's training rows."""

    def penalty_of(self, fitted: LinearMap) -> float:
        """What it adds to the reported training loss."""
        return 0.0

    def for_newcomer(self) -> "Head":
        """The head that `personalize` fits for a site that never took part."""
        return self

    def check(self, model: "Model") -> None:
        """Raises SettingError if it cannot work with the rest of the model."""
        if not self.has_common and not model.has_trained_backbone:
            raise SettingError(
                "model.backbone",
                f"model.backbone is identity and a {self.kind} head is private, so there is nothing to share.\n"
                "Set model.head to {kind: shared}, or model.backbone to {kind: linear} or {kind: mlp}.",
            )
