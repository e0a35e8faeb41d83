"""Where tensors live, and the settings of PyTorch under which a run repeats there."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from steadfed_runtime import cards, events

_CUDNN_FLAGS = ("deterministic", "benchmark", "allow_tf32")
_FILL = "fill_uninitialized_memory"


def choose_device(name: str) -> torch.device:
    """`auto` says what it chose. A GPU changes PyTorch's flags for the whole process: see `kept_flags`."""
    found = cards.find(name)
    for fault in found.faults:
        events.warn("device", fault)
    if name == "auto":
        events.emit("device", f"computing on {found.description}", device=found.name)
    if found.name != "cpu":
        make_repeatable()
    return torch.device(found.name)


def make_repeatable() -> None:
    """A repeated task must get the same reply, and TF32 would drown the difference of two gradients.

    An operation with no deterministic form only warns, so that a user's module still trains. In that mode PyTorch
    also leaves its fused attention as it is, whose gradient varies, so the plain one is used.
    """
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    torch.set_deterministic_debug_mode(max(1, torch.get_deterministic_debug_mode()))
    setattr(torch.utils.deterministic, _FILL, False)
    cudnn.deterministic, cudnn.benchmark = True, False
    cuda.matmul.allow_tf32 = cudnn.allow_tf32 = False
    for enable in (cuda.enable_flash_sdp, cuda.enable_mem_efficient_sdp, cuda.enable_cudnn_sdp):
        enable(False)


@contextlib.contextmanager
def kept_flags() -> Iterator[None]:
    """Undoes `make_repeatable`, for work inside a caller's own process."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    flags: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
        (cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
        (cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
        *((partial(getattr, cudnn, key), partial(setattr, cudnn, key)) for key in _CUDNN_FLAGS),
        (partial(getattr, torch.utils.deterministic, _FILL), partial(setattr, torch.utils.deterministic, _FILL)),
    ]
    with contextlib.ExitStack() as stack:
        for read, write in flags:
            with contextlib.suppress(RuntimeError):  # TF32 cannot be read this way once `fp32_precision` has set it
                stack.callback(_put_back, read, write, read())
        yield


def _put_back(read: Callable[[], Any], write: Callable[[Any], object], value: object) -> None:
    with contextlib.suppress(RuntimeError):
        if read() == value:
            return
    write(value)


@contextlib.contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """For work inside a caller's own process, whatever that has set."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
