"""One length for all."""

from typing import ClassVar, Literal, final

import numpy as np

from steadfed_core.defences.points import PointSet
from steadfed_core.defences.pre.base import PreAggregator
from steadfed_core.defences.pre.rescaling import norms_of, scaled


@final
class Equalize(PreAggregator):
    """Give every point the (lower) median length, which a minority cannot move out of the honest range.

    Honest gradients are nearly at right angles late in training, so a short forged one is nearer to each of
    them than they are to one another, and `nnm` keeps it whichever way it points. At one length, nearest means
    most alike in direction.
    """

    kind: Literal["equalize"] = "equalize"
    begins_with_distances: ClassVar[bool] = True

    def apply(self, points: PointSet, f: int, rng: np.random.Generator) -> PointSet:
        norms = norms_of(points)
        length = np.sort(norms)[(len(points) - 1) // 2]
        # A point too short to have a direction that rounding has left intact becomes the origin.
        return scaled(points, np.divide(length, norms, out=np.zeros(len(points)), where=norms > 1e-6 * length))
