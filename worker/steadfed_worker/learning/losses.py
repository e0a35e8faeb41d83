"""Losses on scores of shape (rows, outputs). Each sums over outputs and averages over rows."""

import torch
from torch import Tensor
from torch.nn import functional

from steadfed_core.settings.model import Loss


def targets(y: Tensor, outputs: int, like: Tensor) -> Tensor:
    """One-hot for classes, and otherwise one column."""
    if outputs == 1:
        return y[:, None].to(like.dtype)
    return like.new_zeros(len(y), outputs).scatter_(1, y[:, None], 1.0)


def mean_loss(loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
    if loss == "cross_entropy":
        return functional.cross_entropy(scores, y)
    wanted = targets(y, scores.shape[1], scores)
    if loss == "logistic":
        return functional.binary_cross_entropy_with_logits(scores, wanted)
    return functional.mse_loss(scores, wanted, reduction="sum") / len(y)


def slope(loss: Loss, scores: Tensor, wanted: Tensor) -> Tensor:
    """The derivative of each row's loss by its scores."""
    if loss == "squared":
        return 2 * (scores - wanted)
    return (scores.softmax(dim=1) if loss == "cross_entropy" else scores.sigmoid()) - wanted


def predicted_classes(scores: Tensor) -> Tensor:
    """The largest score; a tie goes to the smallest index."""
    return (scores[:, 0] > 0).long() if scores.shape[1] == 1 else scores.argmax(dim=1)


def class_scores(loss: Loss, scores: Tensor) -> Tensor:
    """One column for each class: probabilities, or under the squared loss, estimates that may leave [0, 1]."""
    if loss == "logistic":
        return torch.cat([(-scores).sigmoid(), scores.sigmoid()], dim=1)
    return scores.softmax(dim=1) if loss == "cross_entropy" else scores
