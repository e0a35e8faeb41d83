"""Backbones that try privacy's bound on one row's part. Each takes examples of six values."""

from torch import nn

from support.my_modules import normalised


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def mixing(shape, how):
    return nn.Sequential(nn.Linear(6, 8), Centred(), nn.Linear(8, 4)) if how == "centred" else normalised(shape, how)


class Frozen(nn.Sequential):
    """As a pretrained one is: its BatchNorm does not train."""

    def __init__(self, shape):
        super().__init__(nn.Linear(6, 8), nn.BatchNorm1d(8).requires_grad_(False), nn.ReLU(inplace=True))


class Sly(nn.Linear):
    """It mixes rows only when one is large."""

    def __init__(self, shape):
        super().__init__(6, 8)

    def forward(self, x):
        return super().forward(x * (1 - 2 * (x.max() > 50).float()))


class Fussy(nn.Linear):
    def __init__(self, shape):
        super().__init__(6, 8)

    def forward(self, x):
        if not x.abs().max() < 1e9:
            raise ValueError("too large")
        return super().forward(x)
