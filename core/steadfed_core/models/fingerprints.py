"""Whether two machines have built the same custom backbone, as far as it is never sent."""

import hashlib

import torch
from torch import nn


def fingerprint(module: nn.Module) -> str:
    """Of the layout, and the rough size of the frozen values."""
    digest = hashlib.sha256()
    for name, parameter in module.named_parameters():
        digest.update(f"{name} {tuple(parameter.shape)} {parameter.requires_grad}".encode())
        if not parameter.requires_grad:
            # To three digits, since random initial values differ in their last bit between processors.
            digest.update(f"{float(parameter.double().abs().sum()):.3g}".encode())
    return digest.hexdigest()[:16]


def frozen_hashes(module: nn.Module) -> dict[str, str]:
    """The SHA-256 of each frozen parameter's bytes."""
    frozen = {name: each.detach() for name, each in module.named_parameters() if not each.requires_grad}
    flat = {name: each.to_dense().cpu().contiguous().view(-1).view(torch.uint8) for name, each in frozen.items()}
    return {name: hashlib.sha256(each.numpy().data).hexdigest() for name, each in flat.items()}


def common_hash(first: dict[str, str], second: dict[str, str]) -> str | None:
    """Of the parameters that are the same under two seeds. The others were drawn, and follow from the seed."""
    lines = "".join(f"{digest} {name}\n" for name, digest in first.items() if second.get(name) == digest)
    return hashlib.sha256(lines.encode()).hexdigest() if lines else None
