"""The compiled parts of a site's work. They take problems so small that torch's calls cost more than the sums."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from steadfed_core.deferred import Tensor, torch
from steadfed_core.native import library

_MOST_UNKNOWNS = 96  # of a ridge regression: features and outputs
_MOST_ROWS = 512
_MOST_WEIGHTS = 2**17  # beyond this they leave the cache, and BLAS is faster

Batch = tuple[Tensor, Tensor]  # inputs, and classes or the target


def _is_small(n: int, width: int, outputs: int) -> bool:
    """Otherwise LAPACK solves it as fast."""
    return 0 < width <= n <= _MOST_ROWS and width + outputs <= _MOST_UNKNOWNS


def _scratch_size(n: int, width: int, outputs: int) -> int:
    return (n + 1 + width) * (width + outputs + 15)


def ridge(z: Tensor, t: Tensor, penalty: float, *, centred: bool) -> tuple[Tensor, Tensor] | None:
    """The weights and intercepts, solved in float64. None if that is better left to torch."""
    (n, width), outputs = z.shape, t.shape[1]
    if not (_is_small(n, width, outputs) and library.takes(z, t)):
        return None
    z, t, out = z.contiguous(), t.contiguous(), z.new_empty(width + 1, outputs)
    strength, scratch = np.full(1, penalty, float), np.empty(_scratch_size(n, width, outputs))
    library.call("ridge", z.data_ptr(), t.data_ptr(), n, width, outputs, centred, strength, out.data_ptr(), scratch)
    return out[:width], out[width].clone()


class RidgeGradient:
    """For ReLU layers under a ridge head, in one call. `widths` has the inputs' and then each layer's."""

    def __init__(self, widths: Sequence[int], outputs: int, penalty: float, *, centred: bool) -> None:
        self._inputs, self._width, self._outputs, self._all = widths[0], widths[-1], outputs, sum(widths[1:])
        self._d = sum((before + 1) * after for before, after in pairwise(widths))
        self._held = np.array(widths, np.int64), np.full(1, penalty, float)
        shape, strength = (each.ctypes.data for each in self._held)
        self._settings = self._d, shape, len(widths) - 1, outputs, centred, strength
        self._label_type = torch.float32 if outputs == 1 else torch.int64

    def __call__(self, x: Tensor, for_head: Batch, batch: Batch) -> Tensor | None:
        """The gradient of the squared loss on `batch`, under the head that the other gives. None as for `ridge`."""
        first, second, outputs = len(for_head[1]), len(batch[1]), self._outputs
        is_small = self._d <= _MOST_WEIGHTS and 0 < second <= _MOST_ROWS and _is_small(first, self._width, outputs)
        if not (is_small and x.shape == (self._d,) and library.takes(x) and self._fit(*for_head) and self._fit(*batch)):
            return None
        most, gradient = max(first, second), torch.empty_like(x)
        floats = (3 * most + outputs) * self._all + (2 * most + 1) * outputs
        doubles = _scratch_size(first, self._width, outputs)
        memory = torch.empty(doubles + floats, dtype=torch.float64, device="cpu")
        library.call(
            "ridge_gradient",
            *(x.data_ptr(), *self._settings, memory.data_ptr() + 8 * doubles, memory.data_ptr()),
            *(for_head[0].data_ptr(), for_head[1].data_ptr(), first),
            *(batch[0].data_ptr(), batch[1].data_ptr(), second),
            gradient.data_ptr(),
        )
        return gradient

    def _fit(self, inputs: Tensor, y: Tensor) -> bool:
        is_whole = inputs.numel() == y.shape[0] * self._inputs and inputs.is_contiguous() and y.is_contiguous()
        return is_whole and inputs.is_cpu and y.is_cpu and (inputs.dtype, y.dtype) == (torch.float32, self._label_type)
