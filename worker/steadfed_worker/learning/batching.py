"""The gradients of several clients in one set of tensor operations, for `batch_clients`.

The mathematics is that of `Objective.gradient`. Only the order of the sums, and so the rounding, may differ.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steadfed_core.models.linear import LinearMap
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_worker.learning.objective import Asked, Private

_Found = tuple[list[Tensor], Sequence[LinearMap | None]]  # a gradient and a head for each client


def obstacle(plan: Plan) -> str | None:
    """Why this plan's clients work one by one all the same."""
    if plan.privacy is not None:
        return "privacy"
    if isinstance(plan.model.backbone, Plugin | Pretrained):
        return "a custom or pretrained backbone, whose dropout and buffers are each site's own"
    if plan.plugins:
        return "plug-in classes, which torch.func may not be able to follow"
    if plan.model.class_weights is not None:
        return "class_weights, which give each site a loss of its own"
    return None if plan.model.precision == "float32" else f"precision: {plan.model.precision}"


def gradients(questions: list[Asked]) -> list[tuple[Tensor, Private]]:
    """Those at the first one's `x` are batched, as far as their batches are of one size."""
    if questions[0].site.compiled is not None:  # one compiled call for each is faster still
        return [_compiled(each) or each.answer() for each in questions]
    first, groups = questions[0].x, defaultdict[Hashable, list[int]](list)
    for place, each in enumerate(questions):
        fits = each.sample.is_one_piece and (each.x is first or torch.equal(each.x, first))
        groups[len(each.sample.gradient) if fits else ("alone", place)].append(place)
    answers: dict[int, tuple[Tensor, Private]] = {}
    for places in groups.values():
        answers.update(zip(places, _of_group([questions[place] for place in places]), strict=True))
    return [answers[place] for place in range(len(questions))]


def _compiled(asked: Asked) -> tuple[Tensor, Private] | None:
    """None if the problem is too large for it."""
    site, head, rows = asked.site, asked.sample.head, asked.sample.gradient
    found = site.compiled(asked.x, (head.x, head.y), (rows.x, rows.y)) if site.compiled else None
    return None if found is None else site.completed(found, asked.x, None)


def _of_group(group: list[Asked]) -> list[tuple[Tensor, Private]]:
    site, x = group[0].site, group[0].x
    if len(group) == 1:
        return [group[0].answer()]
    site.load(x, Private())
    rows, heads = _by_vmap(group)
    return [site.completed(row, x, own) for row, own in zip(rows, heads, strict=True)]


class _Using(nn.Module):
    """Lets `functional_call` swap a module's tensors while any function that uses it runs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.used = module

    def forward(self, work: Callable[[], Tensor]) -> Tensor:
        return work()


def _by_vmap(group: list[Asked]) -> _Found:
    site, x = group[0].site, group[0].x
    shared, head, using = site.shared, site.plan.model.head, _Using(site.shared.module)
    means = {name: torch.stack([each.site.means for each in group]) for name in shared.site_means}

    def at(tensors: dict[str, Tensor], work: Callable[[], Tensor]) -> Any:
        return torch.func.functional_call(using, {f"used.{name}": tensor for name, tensor in tensors.items()}, (work,))

    def features(inputs: Tensor, means: dict[str, Tensor]) -> Any:
        return at(means, lambda: shared.features(inputs))

    def loss(x: Tensor, inputs: Tensor, y: Tensor, own: list[Tensor], means: dict[str, Tensor]) -> Any:
        fitted = LinearMap(*own) if own else None
        return at(shared.named(x) | means, lambda: head.loss(site.rows(shared.features(inputs), y), fitted))

    heads: list[LinearMap] = []
    if head.fit_size(len(group[0].sample.head)):
        with torch.no_grad():  # a built-in backbone treats each row alone, so padding changes none
            inputs = pad_sequence([each.sample.head.x for each in group], batch_first=True)
            padded = torch.func.vmap(features)(inputs, means)
        heads = [
            each.site.fit_head(z[: len(each.sample.head)], each.sample.head.y, each.start)
            for each, z in zip(group, padded, strict=True)
        ]
    own = [torch.stack(parts) for parts in zip(*((each.weight, each.bias) for each in heads), strict=True)]
    inputs = torch.stack([each.sample.gradient.x for each in group])
    y = torch.stack([each.sample.gradient.y for each in group])
    with torch.no_grad():  # only `grad` records
        rows = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0, 0, 0))(x, inputs, y, own, means)
    # Copies, since a row that one client kept would hold all of them in memory.
    return [row.clone() for row in rows], heads or [None] * len(group)
