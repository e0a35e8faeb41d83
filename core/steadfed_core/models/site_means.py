"""Telling a backbone what sort of site a row comes from."""

import torch
from torch import Tensor, nn

# Sites' means differ less than rows do. Scaled up, they are learnt from at about the same pace.
_GAIN = 2.0


class AppendSiteMeans(nn.Module):
    """Appends to each row the mean of every input over the site's training rows.

    Sites with like rows tend to follow like rules, and a backbone that sees the means can learn one rule for each
    sort of site. They are all zero, as for an average site, until a site sets its own.
    """

    means: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(1)
        return torch.cat([rows, (_GAIN * self.means).expand_as(rows)], dim=1)
