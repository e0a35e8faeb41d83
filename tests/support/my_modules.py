"""Backbones as PyTorch users write them. Each takes examples of six values."""

import warnings

import torch
from torch import nn
from torch.nn.utils import parametrizations


class Running(nn.Module):
    """A normalisation of one's own, which replaces its buffer at every step."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", None)

    def forward(self, x):
        if self.training:
            self.mean = x.mean(0) if self.mean is None else 0.3 * self.mean + 0.7 * x.mean(0)
        return x if self.mean is None else x - self.mean.detach()


def normalised(shape, kind):
    def linear():
        return nn.Linear(6, 8)

    with warnings.catch_warnings(action="ignore"):
        layers = {
            "batch": lambda: [linear(), nn.BatchNorm1d(8)],
            "plain batch": lambda: [linear(), nn.BatchNorm1d(8, momentum=None, affine=False)],
            "sync": lambda: [linear(), nn.SyncBatchNorm(8)],
            "lazy": lambda: [nn.LazyLinear(8), nn.LazyBatchNorm1d()],
            "instance": lambda: [linear(), nn.Unflatten(1, (2, 4)), nn.InstanceNorm1d(2, track_running_stats=True)],
            "layer": lambda: [linear(), nn.LayerNorm(8), nn.GroupNorm(2, 8), nn.RMSNorm(8)],
            "spectral": lambda: [parametrizations.spectral_norm(linear())],
            "old spectral": lambda: [nn.utils.spectral_norm(linear())],
            "weight": lambda: [parametrizations.weight_norm(linear())],
            "old weight": lambda: [nn.utils.weight_norm(linear())],
            "own": lambda: [linear(), Running()],
        }
        return nn.Sequential(*layers[kind]())


class Precise(nn.Module):
    def __init__(self, shape, dtype, casts=False):
        super().__init__()
        self.dtype, self.casts = getattr(torch, dtype), casts
        self.layers = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8)).to(self.dtype)
        self.register_buffer("gain", torch.full((8,), 0.5, dtype=self.dtype))

    def forward(self, x):
        return self.layers(x.to(self.dtype) if self.casts else x) * self.gain


class Words(nn.Module):
    def __init__(self, shape, how="plain", sparse=False):
        super().__init__()
        self.table, self.how = nn.Embedding(7, 8, sparse=sparse), how

    def forward(self, ids):
        if self.how == "packed":
            lengths = (ids.long() != 0).sum(1)
            nn.utils.rnn.pack_padded_sequence(ids, lengths, batch_first=True, enforce_sorted=False)
        match self.how:
            case "long" | "packed":
                ids = ids.long()
            case "hashed":
                ids = ids.long() % 7
            case "rounded":
                ids = ids.round().clamp(0, 6).to(torch.int64)
            case "one hot":
                return nn.functional.one_hot(ids.long(), 7).float().mean(1) @ self.table.weight
        return self.table(ids).mean(1)


class Counts(nn.Module):
    """Has an embedding and a cast to integers, but neither is of its input."""

    def __init__(self, shape):
        super().__init__()
        self.position, self.linear = nn.Embedding(7, 8), nn.Linear(6, 8)

    def forward(self, x):
        return self.linear(x.float()) + self.position((x > 0).float().sum(1).long())


class Several(nn.Linear):
    def __init__(self, shape, form):
        super().__init__(6, 8)
        self.form = form

    def forward(self, x):
        features = super().forward(x)
        return {
            "tensor": features,
            "tuple": (features.sum(), features, [x]),
            "dict": {"logits": x[:, :2], "features": features, "none": None},
            "in training": (features, x) if self.training else features,
        }[self.form]


class Recurrent(nn.Module):
    """With `moves`, it does to its weights what flatten_parameters does on CUDA, or replaces them outright."""

    def __init__(self, shape, moves=None):
        super().__init__()
        _, width = shape
        self.lstm, self.moves = nn.LSTM(width, 4, batch_first=True), moves
        self.gain = nn.Parameter(torch.ones(4))

    def forward(self, x):
        if self.moves == "storage":
            weights = list(self.lstm.parameters())
            packed = torch.cat([weight.detach().flatten() for weight in weights])
            for weight, piece in zip(weights, packed.split([weight.numel() for weight in weights]), strict=True):
                weight.data = piece.view_as(weight)
        elif self.moves == "parameter":
            self.gain = nn.Parameter(self.gain.detach().clone())
        return self.lstm(x)[0][:, -1] * self.gain


def unused_lazy(shape):
    module = nn.Linear(6, 8)
    module.spare = nn.LazyLinear(3)
    return module


def misfit_words(shape):
    return nn.Sequential(nn.Embedding(7, 8), nn.Linear(5, 2))
