"""Whole vectors, as float32 or bfloat16."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, final

from steadfed_core.compressors.base import Codec, Compressor, Payload, seeded
from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import Buffer, from_bytes, to_bytes


@final
class NoCompression(Compressor):
    """Every value is sent."""

    kind: Literal["none"] = "none"
    is_lossless: ClassVar[bool] = True

    def codec(self, d: int, mask_seed: int, *, half: bool) -> Codec:
        return Dense(d, half)


@final
@dataclass(frozen=True)
class Dense(Codec):
    """d values. With `half`, they are rounded to bfloat16 at random, which keeps them unbiased."""

    d: int
    half: bool = False

    @property
    def size(self) -> int:
        return (2 if self.half else 4) * self.d

    @property
    def is_plain(self) -> bool:
        return not self.half

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        if self.half:
            generator = seeded(vector.device, seed)
            noise = torch.randint(2**16, (self.d,), generator=generator, dtype=torch.int32, device=vector.device)
            rounded = ((vector.view(torch.int32) + noise) & -(2**16)).view(torch.float32)
            vector = torch.where(vector.isfinite(), rounded, vector)
        return to_bytes(vector, half=self.half)

    def is_finite(self, payload: Payload) -> bool:
        if self.half:
            return bool((payload.view("<u2") & 0x7F80).max() < 0x7F80)
        values = payload.view("<f4")
        return math.isfinite(values.min()) and math.isfinite(values.max())

    def decode(self, payload: Payload, device: "torch.device") -> Tensor:
        if self.half:
            return from_bytes([payload.data], device, half=True)
        return torch.from_numpy(payload.view("<f4")).to(device)
