"""A backbone, a loader, an aggregator and an attack of one's own. experiment.yaml uses all four."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from torch import Tensor, nn


def backbone(shape: tuple[int, ...], width: int = 32) -> nn.Module:
    """From the shape of one example to a module that gives features."""
    channels, height, breadth = shape
    stem = nn.Conv2d(channels, 8, 3, padding=1)
    stem.requires_grad_(False)  # as one would a pretrained layer: it is never sent
    return nn.Sequential(
        stem,
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * height * breadth, width),
        nn.ReLU(),
    )


def load(path: Path) -> dict[str, Any]:
    """From a path to arrays x and y, and any others. Here the file lists which digits to keep."""
    digits = load_digits()
    keep = np.isin(digits.target, np.loadtxt(path))
    return {"x": digits.images[keep], "y": digits.target[keep]}


def midhinge(vectors: Tensor, f: int) -> Tensor:
    """From (n, d) to (d,): per coordinate, the middle of the range once f are dropped from each end."""
    ordered = vectors.sort(dim=0).values
    return ordered[f] / 2 + ordered[-1 - f] / 2


def reverse(honest: Tensor, own: Tensor, strength: float = 1.0) -> Tensor:
    """From the (h, d) honest vectors that the attacker knows, and its own (d,), to what it sends."""
    return own - strength * honest.mean(dim=0)
