"""What a defence makes of forgeries that lie on one line. One Gram matrix serves a whole search along it."""

import numpy as np
import torch
from torch import Tensor

from steadfed_core.defences.pipeline import combine
from steadfed_core.defences.points import PointSet
from steadfed_core.settings.federation import Stage


class Line:
    """A cohort is the `honest` rows, and copies of `offset + strength * direction`, clipped at `radius`.

    All are as the defence gets them. An iterating rule begins at `start`, and `seed` shuffles buckets.
    """

    def __init__(
        self,
        honest: Tensor,
        offset: Tensor,
        direction: Tensor,
        *,
        calm: Tensor,
        radius: float | None,
        stage: Stage,
        start: Tensor | None,
        seed: int,
    ) -> None:
        ends = torch.stack([offset, direction])
        self._points = PointSet.of(torch.cat([honest, ends]), start if stage.aggregator.takes_start else None)
        self._products = (ends.double() @ ends.double().T).cpu().numpy()
        self._count, self._radius, self._stage, self._calm = len(honest), radius, stage, calm.double()
        self._rng = np.random.default_rng(seed)
        self._rng_state = self._rng.bit_generator.state
        self._harms: dict[bytes, float] = {}  # beyond the radius, many strengths can come to the same

    def harm(self, strength: float) -> float:
        """How far the defence's result is from `calm`."""
        shares, count, stage = np.array([1.0, strength]), self._count, self._stage
        if not self._products[0, 0]:
            shares[0] = 0
        if self._radius is not None and (length := max(shares @ self._products @ shares, 0.0) ** 0.5) > self._radius:
            shares *= self._radius / length
        if (key := shares.astype(np.float32).tobytes()) not in self._harms:
            weights = np.eye(stage.size, self._points.basis.count)
            weights[count:] = 0
            weights[count:, count : count + 2], weights[count:, -1] = shares, 1 - shares.sum()
            self._rng.bit_generator.state = self._rng_state
            found = combine(self._points.moved_to(weights), stage.pre, stage.aggregator, stage.f, self._rng)
            self._harms[key] = float(torch.dist(found.double(), self._calm))
        return self._harms[key]
