"""A method, a compressor and a metric of one's own. classes.yaml uses all three."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steadfed.plugins import Codec, Compressor, Method, Metric, Objective, Point, Predictions, RoundKind


class Nesterov(Method):
    """A site sends its momentum as it will be one step ahead."""

    beta: float = 0.9

    def reply(
        self, kind: RoundKind, point: Point, objective: Objective, memory: Mapping[str, Tensor]
    ) -> tuple[Tensor, Mapping[str, Tensor]]:
        gradient = objective.gradient(point.x, objective.batch())
        momentum = gradient.lerp(memory.get("momentum", gradient), self.beta)
        return gradient.lerp(momentum, self.beta), {"momentum": momentum}


@dataclass(frozen=True)
class SignCodec(Codec):
    """The values' mean size as a float32, and then one bit for each sign."""

    d: int

    @property
    def size(self) -> int:
        return 4 + (self.d + 7) // 8

    def encode(self, vector: Tensor, seed: int) -> bytes:
        values = vector.cpu().numpy()
        return bytes(np.abs(values).mean().astype("<f4").tobytes() + np.packbits(values > 0).tobytes())

    def decode(self, payload: NDArray[np.uint8], device: torch.device) -> Tensor:
        size, positive = payload[:4].view("<f4")[0], np.unpackbits(payload[4:], count=self.d)
        return torch.tensor(np.where(positive, size, -size), device=device)


class Signs(Compressor):
    """A thirty-second of the bytes."""

    def codec(self, d: int, mask_seed: int, *, half: bool) -> Codec:
        return SignCodec(d)


class Missed(Metric):
    """The share of rows whose class is not among the `top` highest scores."""

    top: int = 2
    higher_is_better: bool = False
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    bounds: ClassVar[tuple[float, float]] = (0, 1)

    def measure(self, predictions: Predictions) -> float:
        best = np.argsort(-predictions.scores, axis=1)[:, : self.top]
        return float((best != predictions.truth[:, None]).all(axis=1).mean())
