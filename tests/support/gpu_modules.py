"""Backbones that take paths of their own on CUDA. Each takes the 8×8 digits."""

import torch
from torch import nn


class Recurrent(nn.Module):
    """With `flattens`, it moves its weights into a buffer of cuDNN's at every call, as many published models do."""

    def __init__(self, shape, cell="LSTM", dropout=0.0, flattens=False):
        super().__init__()
        self.rnn = getattr(nn, cell)(8, 8, num_layers=2, dropout=dropout, batch_first=True, bidirectional=True)
        self.flattens = flattens

    def forward(self, x):
        if self.flattens:
            self.rnn.flatten_parameters()
        return self.rnn(x.reshape(len(x), 8, 8))[0].mean(1)


class Attention(nn.Module):
    """Each pixel is a token. An embedding's gradient and attention's are the usual ones to vary from run to run."""

    def __init__(self, shape, dropout=0.0):
        super().__init__()
        self.table, self.position = nn.Embedding(4, 16), nn.Parameter(torch.randn(64, 16))
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True)

    def forward(self, x):
        levels = (x.flatten(1) > torch.tensor([-0.5, 0.0, 0.5], device=x.device)[:, None, None]).sum(0)
        return self.layer(self.table(levels) + self.position)[:, ::8].flatten(1)


class Scatter(nn.Linear):
    """Sums into bins, which CUDA does in any order unless it is told otherwise."""

    def __init__(self, shape):
        super().__init__(64, 2048)
        self.register_buffer("bins", torch.arange(2048) % 16)

    def forward(self, x):
        values = super().forward(x.flatten(1)).relu()
        return values.new_zeros(len(x), 16).index_add(1, self.bins, values) / 16


class Greedy(nn.Linear):
    """In training it asks for more memory than any machine has."""

    def __init__(self, shape):
        super().__init__(64, 8)

    def forward(self, x):
        if self.training:
            x.new_empty(2**48)
        return super().forward(x.flatten(1))
