"""TopK with error feedback: each client sends its largest values, and keeps the rest for later.

Source: Stich, Cordonnier and Jaggi, NeurIPS 2018.

A payload is k values, as `wire_type` says, and then their coordinates in rising order: little-endian uint16 if
d is at most 65,536, and otherwise uint32.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, final

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from steadfed_core.chains import Chain, Tensors, Transform
from steadfed_core.compressors.base import Codec, Compressor, Payload
from steadfed_core.compressors.dense import Dense
from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.defence import unfit_over_roster
from steadfed_core.vectors import Buffer

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation


@final
class TopK(Compressor):
    """Keeps the `ratio` of the coordinates that are largest in size. It is biased, which error feedback makes good."""

    kind: Literal["topk"] = "topk"
    ratio: float = Field(gt=0, le=1)

    def codec(self, d: int, mask_seed: int, *, half: bool) -> Codec:
        return _Largest(d, Dense(max(1, round(self.ratio * d)), half))

    def outgoing(self, codec: Codec, seed: int) -> Chain:
        return {"feedback": _ErrorFeedback(codec, seed)}

    @property
    def is_scattered(self) -> bool:
        return self.ratio < 1

    def check(self, federation: "Federation") -> None:
        if federation.defence.over == "roster":
            raise unfit_over_roster("topk sends only a part of one", "Use quantize or no compression")


@final
@dataclass(frozen=True)
class _Largest(Codec):
    d: int
    values: Dense

    @property
    def _index_type(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.d <= 2**16 else "<u4")

    @property
    def size(self) -> int:
        return self.values.size + self.values.d * self._index_type.itemsize

    def _split(self, payload: Payload) -> tuple[Payload, NDArray[np.int64]]:
        cut = self.values.size
        return payload[:cut].copy(), payload[cut:].view(self._index_type).astype(np.int64)

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        kept = vector.abs().topk(self.values.d, sorted=False).indices.sort().values
        return bytes(self.values.encode(vector[kept], seed)) + kept.cpu().numpy().astype(self._index_type).tobytes()

    def is_well_formed(self, payload: Payload) -> bool:
        kept = self._split(payload)[1]
        return bool(kept[-1] < self.d and (np.diff(kept) > 0).all())

    def is_finite(self, payload: Payload) -> bool:
        return self.values.is_finite(self._split(payload)[0])

    def decode(self, payload: Payload, device: "torch.device") -> Tensor:
        values, kept = self._split(payload)
        whole = torch.zeros(self.d, device=device)
        return whole.index_copy_(0, torch.from_numpy(kept).to(device), self.values.decode(values, device))


@final
@dataclass(frozen=True)
class _ErrorFeedback(Transform):
    """Adds what earlier replies left out, and remembers what this one will."""

    codec: Codec
    seed: int

    def start(self, like: Tensor) -> Tensors:
        return {"error": torch.zeros_like(like)}

    def apply(self, vector: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        owed = vector + state["error"]
        payload = np.frombuffer(self.codec.encode(owed, self.seed), np.uint8)
        return owed, {"error": owed - self.codec.decode(payload, owed.device)}
