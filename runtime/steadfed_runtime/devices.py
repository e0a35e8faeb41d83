"""Where tensors live."""

import contextlib
from collections.abc import Iterator

import torch

from steadfed_core.errors import InputError


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"the device is {name!r}, but should be auto, cpu or cuda.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(
            "--device cuda was asked for, but PyTorch finds no GPU here. "
            "Use --device auto or cpu, or install a CUDA build of PyTorch and its driver."
        )
    # A repeated task must get the same reply, and TF32 would drown the difference of two gradients.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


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
