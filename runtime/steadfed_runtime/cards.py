"""Which device a name such as `auto` or `cuda:1` stands for. A card counts only once it has computed something."""

import os
import re
from dataclasses import dataclass

from steadfed_core.deferred import torch
from steadfed_core.errors import InputError


@dataclass(frozen=True)
class Found:
    """`faults` are those of the cards that `auto` passed over."""

    name: str
    description: str
    faults: tuple[str, ...] = ()


def check_name(name: str) -> str:
    if name == "mps":
        raise InputError("Apple's mps has no float64, in which the defences add up. Use --device cpu.")
    if not (isinstance(name, str) and re.fullmatch("auto|cpu|cuda(:(0|[1-9][0-9]?))?", name)):
        raise InputError(f"the device is {name!r}, but should be auto, cpu, cuda or a card such as cuda:1.")
    return name


def card_number(name: str) -> int | None:
    return int(name.removeprefix("cuda:")) if name.startswith("cuda:") else None


def find(name: str, turn: int = 0) -> Found:
    """Processes that pass different `turn`s spread over the cards, unless `name` picks one."""
    if check_name(name) == "cpu":
        return Found("cpu", "the CPU")
    count, asked, faults = torch.cuda.device_count(), card_number(name), list[str]()
    if not count:
        why = "sees no card or no driver" if torch.backends.cuda.is_built() else "was built without CUDA"
        if name == "auto":
            return Found("cpu", f"the CPU, since this PyTorch {why}")
        raise InputError(
            f"--device {name} was asked for, but PyTorch finds no GPU here: it {why}. "
            "Use --device auto or cpu, or install a CUDA build of PyTorch and its driver."
        )
    if asked is not None and asked >= count:
        cards = "only cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}"
        raise InputError(f"--device {name} was asked for, but PyTorch sees {cards}. Check CUDA_VISIBLE_DEVICES.")
    for number in [(turn + step) % count for step in range(count)] if asked is None else [asked]:
        try:
            return Found(f"cuda:{number}", _try_card(number), tuple(faults))
        except RuntimeError as error:
            said = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            faults.append(f"cuda:{number} cannot compute ({said})")
    if name == "auto":
        return Found("cpu", "the CPU", tuple(faults))
    raise InputError(f"{'; '.join(faults)}. Check the driver and the free memory with nvidia-smi, or use --device cpu.")


def _try_card(number: int) -> str:
    """A card that is listed may still be full, in exclusive use, or too old or too new for this build of PyTorch."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # so that cuBLAS repeats; read at its first use
    ones = torch.ones(8, 8, dtype=torch.float64, device=f"cuda:{number}")
    float((ones @ ones).sum())
    facts = torch.cuda.get_device_properties(number)
    return f"cuda:{number}, {facts.name} with {facts.total_memory / 2**30:.0f} GiB"
