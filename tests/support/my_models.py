"""Plug-ins with everything that makes a user's own code awkward."""

import os
import time

import psutil
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Awkward(nn.Module):
    def __init__(self, shape, width=8):
        super().__init__()
        self.frozen = nn.Linear(64, width).requires_grad_(False)
        self.norm, self.dropout = nn.BatchNorm1d(width), nn.Dropout(0.3)
        self.first, self.tied = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.tied.weight = self.first.weight
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.calls += 1
        hidden = self.dropout(self.norm(self.frozen(x.flatten(1))))
        return self.tied(self.first(hidden).relu()) + 0.001 * self.calls


def broken(shape):
    return nn.Linear(3, 3)


def forking_loader(path):
    """gRPC's fork handlers would crash only the odd child, but start threads in every one."""
    for _ in range(10):
        if not (child := os.fork()):
            time.sleep(0.02)
            os._exit(psutil.Process().num_threads() - 1)
        assert os.waitpid(child, 0)[1] == 0, "a child crashed, or gRPC started threads in it"
    x = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    return DataLoader(TensorDataset(x, x.sum(1)), batch_size=8, num_workers=2)


def misshapen_rule(vectors, f):
    return vectors.mean(dim=0, keepdim=True)


class Fixed(nn.Sequential):
    """Its first layer is given, as pretrained weights are."""

    def __init__(self, _shape, flipped=False):
        super().__init__(nn.Flatten(), nn.Linear(64, 8).requires_grad_(False), nn.Linear(8, 4))
        self[1].weight.copy_(torch.arange(512).view(8, 64).flip([0] * flipped) / 4096)
