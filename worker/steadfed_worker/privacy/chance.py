"""Randomness that stays secret however much of it is seen: ChaCha20's key stream."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray
from scipy.special import ndtri


class Chance:
    """The same 32-byte `key` gives the same draws, so use each key for one answer."""

    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()

    def _integers(self, count: int) -> NDArray[np.uint64]:
        """Below 2⁵²."""
        return np.asarray(np.frombuffer(self._stream.update(bytes(8 * count)), "<u8") >> np.uint64(12))

    def _uniform(self, count: int) -> NDArray[np.float64]:
        """Never 0 or 1."""
        return (self._integers(count) + 0.5) / 2**52

    def seed(self) -> int:
        return int(self._integers(1)[0])

    def coins(self, count: int, chance: float) -> NDArray[np.bool_]:
        return self._uniform(count) < chance

    def normal(self, count: int) -> NDArray[np.float64]:
        return np.asarray(ndtri(self._uniform(count)))

    def whole_laplace(self, epsilon: float) -> int:
        """What makes a count `epsilon`-private: the difference of two geometric draws."""
        first, second = np.floor(-np.log(self._uniform(2)) / epsilon)
        return int(first - second)
