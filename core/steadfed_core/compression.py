"""Unbiased compressors, as the bytes that cross the wire."""

import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steadfed_core.settings.federation import Plan
from steadfed_core.settings.method import Quantize, RandK
from steadfed_core.vectors import FLOAT32_MAX, Buffer, from_bytes, norm, to_bytes
from steadfed_runtime.wire import federation_pb2 as pb


class Codec(Protocol):
    @property
    def size(self) -> int:
        """The exact length of a payload, in bytes."""

    @property
    def plain(self) -> bool:
        """Whether a payload is already the float32 vector that `decode` gives."""

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        """`seed` is the client's own, for rounding."""

    def is_finite(self, payload: NDArray[np.uint8]) -> bool: ...

    def decode(self, payload: NDArray[np.uint8], device: torch.device) -> Tensor:
        """The vector that the defence sees: K values under a shared mask, and otherwise d."""


def codec_for(plan: Plan, d: int, kind: pb.Kind, mask_seed: int) -> Codec:
    compression, half = plan.compression, plan.wire_type == "bfloat16"
    if kind in (pb.MOMENTUM, pb.DIFFERENCE):
        if isinstance(compression, RandK):
            return Sparse(d, compression.kept(d), mask_seed, compression.shared_mask, half)
        if isinstance(compression, Quantize):
            return Quantized(d, compression.bits)
    return Dense(d, half)


def _generator(device: torch.device, seed: int) -> torch.Generator:
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)


def mask(seed: int, d: int, k: int) -> Tensor:
    """k of d coordinates, uniform and sorted. Callers must not modify the result."""
    return _cached_mask(seed, d, k) if k <= 2**15 else _draw_mask(seed, d, k)


def _draw_mask(seed: int, d: int, k: int) -> Tensor:
    # NumPy keeps a bit generator's raw stream the same across releases, but not `choice`.
    stream = np.random.PCG64(seed)
    chosen = np.zeros(d, dtype=bool)
    while short := min(k, d - k) - int(np.count_nonzero(chosen)):
        chosen[stream.random_raw(short) % np.uint64(d)] = True
    return torch.from_numpy(np.flatnonzero(chosen if k <= d - k else ~chosen))


_cached_mask = lru_cache(maxsize=64)(_draw_mask)


@dataclass(frozen=True)
class Dense:
    """With `half`, values are rounded to bfloat16 at random, which keeps them unbiased."""

    d: int
    half: bool = False

    @property
    def size(self) -> int:
        return (2 if self.half else 4) * self.d

    @property
    def plain(self) -> bool:
        return not self.half

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        if self.half:
            generator = _generator(vector.device, seed)
            noise = torch.randint(2**16, (self.d,), generator=generator, dtype=torch.int32, device=vector.device)
            rounded = ((vector.view(torch.int32) + noise) & -(2**16)).view(torch.float32)
            vector = torch.where(vector.isfinite(), rounded, vector)
        return to_bytes(vector, half=self.half)

    def is_finite(self, payload: NDArray[np.uint8]) -> bool:
        if self.half:
            return bool((payload.view("<u2") & 0x7F80).max() < 0x7F80)
        values = payload.view("<f4")
        return math.isfinite(values.min()) and math.isfinite(values.max())

    def decode(self, payload: NDArray[np.uint8], device: torch.device) -> Tensor:
        if self.half:
            return from_bytes([payload.data], device, half=True)
        return torch.from_numpy(payload.view("<f4")).to(device)


@dataclass(frozen=True)
class Sparse:
    """RandK. E‖Q(v) − v‖² = (d/k − 1)‖v‖²."""

    d: int
    k: int
    mask_seed: int
    shared: bool
    half: bool = False

    @property
    def values(self) -> Dense:
        """The codec of the kept values."""
        return Dense(self.k, self.half)

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def plain(self) -> bool:
        return self.shared and not self.half

    def mask(self, device: torch.device) -> Tensor:
        return mask(self.mask_seed, self.d, self.k).to(device)

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        return self.values.encode(vector[self.mask(vector.device)] * (self.d / self.k), seed)

    def is_finite(self, payload: NDArray[np.uint8]) -> bool:
        return self.values.is_finite(payload)

    def decode(self, payload: NDArray[np.uint8], device: torch.device) -> Tensor:
        values = self.values.decode(payload, device)
        return values if self.shared else values.new_zeros(self.d).index_copy_(0, self.mask(device), values)


@dataclass(frozen=True)
class Quantized:
    """Stochastic ℓ2 quantisation to s = 2^(bits−1) − 1 levels and a sign.

    E‖Q(v) − v‖² ≤ min(d/s², √d/s)‖v‖². Source: Alistarh, Grubic, Li, Tomioka and Vojnovic, NeurIPS 2017.
    """

    d: int
    bits: int
    plain = False

    @property
    def levels(self) -> int:
        return (1 << (self.bits - 1)) - 1

    @property
    def size(self) -> int:
        return 4 + -(-self.d * self.bits // 8)

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        length = np.float32(np.inf if (exact := norm(vector)) > FLOAT32_MAX else exact)
        noise = torch.rand(self.d, generator=_generator(vector.device, seed), device=vector.device)
        scaled = (vector.abs().double() / float(length) * self.levels).nan_to_num(0.0)
        levels = (scaled + noise).floor().clamp(max=self.levels).int()
        codes = (levels | (vector < 0).int() << (self.bits - 1)).cpu().numpy().astype("<u2")
        bits = np.unpackbits(codes.view(np.uint8), bitorder="little").reshape(self.d, 16)[:, : self.bits]
        return struct.pack("<f", length) + np.packbits(bits, bitorder="little").tobytes()

    def is_finite(self, payload: NDArray[np.uint8]) -> bool:
        return Dense(1).is_finite(payload[:4])

    def decode(self, payload: NDArray[np.uint8], device: torch.device) -> Tensor:
        bits = np.zeros((self.d, 16), dtype=np.uint8)
        unpacked = np.unpackbits(payload[4:], count=self.d * self.bits, bitorder="little")
        bits[:, : self.bits] = unpacked.reshape(self.d, self.bits)
        codes = torch.from_numpy(np.packbits(bits, bitorder="little").view("<u2").astype(np.int32)).to(device)
        signed = torch.where(codes > self.levels, -(codes & self.levels), codes)
        return (signed.double() / self.levels * float(payload[:4].view("<f4")[0])).float()
