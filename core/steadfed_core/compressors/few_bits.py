"""Values in a few bits each, for `randk`'s `bits`."""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.typing import NDArray

from steadfed_core.compressors.base import Codec, Payload
from steadfed_core.deferred import Tensor, torch
from steadfed_core.vectors import Buffer

_BLOCK = 64


def _mixing() -> NDArray[np.float32]:
    """Hadamard's matrix, with signs on its rows that spread a constant block as evenly as a single value."""
    row, column = np.indices((_BLOCK, _BLOCK), dtype=np.uint8)
    marked = (row & column) ^ (row & row >> 3) << 3
    ones = np.unpackbits(marked.astype(np.uint8)[..., None], axis=-1).sum(axis=-1)
    return np.where(ones % 2, -1, 1).astype(np.float32)


_MIXING = _mixing()


@final
@dataclass(frozen=True)
class FewBits(Codec):
    """Each block of 64 values is rotated, which evens out their sizes, and rounded at random to 2^bits levels.

    It is unbiased. Decoding sums small integers and multiplies once, so every machine gets the same bits.
    """

    d: int
    bits: int

    @property
    def _blocks(self) -> int:
        return -(-self.d // _BLOCK)

    @property
    def _steps(self) -> int:
        return (1 << self.bits) - 1

    @property
    def size(self) -> int:
        return self._blocks * (2 + _BLOCK * self.bits // 8)

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        return self._rounded(vector, np.random.default_rng(seed).random((self._blocks, _BLOCK)))

    def encode_as_decoded(self, values: Tensor, seed: int) -> Buffer:
        """To the nearest level, which is as close to its forgery as an attacker can get."""
        return self._rounded(values, np.array(0.5))

    def _rounded(self, vector: Tensor, noise: NDArray[np.float64]) -> bytes:
        padded = np.zeros(self._blocks * _BLOCK)
        padded[: self.d] = vector.detach().cpu().numpy()
        with np.errstate(all="ignore"):  # a value that is not finite makes its block's unit so
            mixed = padded.reshape(-1, _BLOCK) @ _MIXING / _BLOCK
            least = (np.abs(mixed).max(axis=1) / self._steps).astype("<f4")
            units = ((least.view("<u4") + 0xFFFF) >> 16).astype("<u2")  # bfloat16, rounded up
            codes = np.nan_to_num((mixed / _widened(units) + self._steps) / 2 + noise)
        digits = np.unpackbits(codes.clip(0, self._steps).astype(np.uint8)[..., None], -1, self.bits, "little")
        return b"".join([units.tobytes(), np.packbits(digits, bitorder="little").tobytes()])

    def decode(self, payload: Payload, device: "torch.device") -> Tensor:
        units, packed = payload[: 2 * self._blocks].view("<u2"), payload[2 * self._blocks :]
        digits = np.unpackbits(packed, bitorder="little").reshape(-1, self.bits).astype(np.float32)
        levels = digits @ (2 << np.arange(self.bits)).astype(np.float32) - np.float32(self._steps)
        with np.errstate(all="ignore"):
            values = (levels.reshape(-1, _BLOCK) @ _MIXING.T + np.float32(0)) * _widened(units)  # + 0: one zero
        return torch.from_numpy(values.reshape(-1)[: self.d]).to(device)


def _widened(units: NDArray[np.uint16]) -> NDArray[np.float32]:
    widened: NDArray[np.float32] = (units.astype("<u4") << 16).view("<f4")[:, None]
    return widened
