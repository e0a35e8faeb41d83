"""Quantisation: every coordinate, in a few bits."""

import struct
from dataclasses import dataclass
from typing import Literal, final

import numpy as np
from pydantic import Field

from steadfed_core.compressors.base import Codec, Compressor, Payload, seeded
from steadfed_core.compressors.dense import Dense
from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import FLOAT32_MAX, Buffer, norm


@final
class Quantize(Compressor):
    """Rounds each value at random to a level of the vector's norm, and is unbiased. `bits` counts the sign."""

    kind: Literal["quantize"] = "quantize"
    bits: int = Field(default=8, ge=2, le=16)

    def codec(self, d: int, mask_seed: int, *, half: bool) -> Codec:
        return Quantized(d, self.bits)


@final
@dataclass(frozen=True)
class Quantized(Codec):
    """Stochastic ℓ2 quantisation to s = 2^(bits−1) − 1 levels and a sign.

    E‖Q(v) − v‖² ≤ min(d/s², √d/s)‖v‖². Source: Alistarh, Grubic, Li, Tomioka and Vojnovic, NeurIPS 2017.
    """

    d: int
    bits: int

    @property
    def levels(self) -> int:
        return (1 << (self.bits - 1)) - 1

    @property
    def size(self) -> int:
        return 4 + -(-self.d * self.bits // 8)

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        length = np.float32(np.inf if (exact := norm(vector)) > FLOAT32_MAX else exact)
        noise = torch.rand(self.d, generator=seeded(vector.device, seed), device=vector.device)
        scaled = (vector.abs().double() / float(length) * self.levels).nan_to_num(0.0)
        levels = (scaled + noise).floor().clamp(max=self.levels).int()
        codes = (levels | (vector < 0).int() << (self.bits - 1)).cpu().numpy().astype("<u2")
        bits = np.unpackbits(codes.view(np.uint8), bitorder="little").reshape(self.d, 16)[:, : self.bits]
        return struct.pack("<f", length) + np.packbits(bits, bitorder="little").tobytes()

    def is_finite(self, payload: Payload) -> bool:
        return Dense(1).is_finite(payload[:4])

    def decode(self, payload: Payload, device: "torch.device") -> Tensor:
        bits = np.zeros((self.d, 16), dtype=np.uint8)
        unpacked = np.unpackbits(payload[4:], count=self.d * self.bits, bitorder="little")
        bits[:, : self.bits] = unpacked.reshape(self.d, self.bits)
        codes = torch.from_numpy(np.packbits(bits, bitorder="little").view("<u2").astype(np.int32)).to(device)
        signed = torch.where(codes > self.levels, -(codes & self.levels), codes)
        return (signed.double() / self.levels * float(payload[:4].view("<f4")[0])).float()
