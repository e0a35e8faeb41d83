"""What every pre-aggregator is."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.settings.variant import Variant


class PreAggregator(Variant):
    """Moves or merges finite points, of which `f` may be arbitrary, before the rule sees them."""

    begins_with_distances: ClassVar[bool] = False  # then it notices a row that is not finite by itself

    @abstractmethod
    def apply(self, points: PointSet, f: int, rng: np.random.Generator) -> PointSet: ...

    def vectors_needed(self, after: int, f: int) -> int:
        """How many points it needs, if the next step needs `after`."""
        return max(after, 2 * f + 1)

    def points_left(self, n: int) -> int:
        return n

    @property
    def label(self) -> str:
        return self.kind
