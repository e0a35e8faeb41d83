"""Goes through a DataLoader's rows once each, in its Dataset's order.

Training draws its own batches, so a loader's shuffling would only stop a run from resuming and put predictions out of
line with their rows; and `drop_last` would lose some.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import torch
from torch.utils import data

from steadfed_core.errors import InputError
from steadfed_worker.data.loaders.items import as_array

_BATCH = 256


def pieces(given: Any, loader: str) -> tuple[Iterable[Any], bool | None]:
    """What to go through, and whether those are batches rather than single items. None is for either."""
    if not isinstance(given, data.DataLoader):
        if isinstance(given, data.IterableDataset) or not (hasattr(given, "__getitem__") and hasattr(given, "__len__")):
            return given, None
        given = data.DataLoader(given, _BATCH)
    if type(given).__iter__ is not data.DataLoader.__iter__:
        if isinstance(given.sampler, data.RandomSampler) or given.drop_last:
            raise InputError(f"{loader} gave a {type(given).__name__} that shuffles or drops rows. Turn that off.")
        return given, True
    how: dict[str, Any] = {
        "num_workers": given.num_workers,
        "worker_init_fn": given.worker_init_fn,
        "multiprocessing_context": given.multiprocessing_context,
        "collate_fn": given.collate_fn,
    }
    batched = given.batch_sampler is not None
    if isinstance(given.dataset, data.IterableDataset):
        how["batch_size"] = given.batch_size
    elif batched:
        how["batch_sampler"] = _in_batches(given.batch_sampler, loader)
    else:  # the Dataset gets whatever the sampler yields: an index, or a list of them
        by_list = isinstance(given.sampler, data.BatchSampler)
        how |= {"batch_size": None, "sampler": (_in_batches if by_list else _in_order)(given.sampler, loader)}
    if given.collate_fn is not data.default_collate:
        return data.DataLoader(given.dataset, **how), batched or None
    # Item by item, as the default way to make a batch fails on PIL images and turns lists on their side.
    how["collate_fn"] = _without_tensors
    return chain.from_iterable(data.DataLoader(given.dataset, **how)), False


def _without_tensors(value: Any) -> Any:
    """A loader's process would hand over each tensor as an open file, and soon have too many."""
    if isinstance(value, Mapping):
        return {key: _without_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_without_tensors(item) for item in value]
        return value._make(items) if hasattr(value, "_make") else items
    return as_array(value) if isinstance(value, torch.Tensor) else value


def _in_batches(sampler: Any, loader: str) -> list[list[Any]]:
    if isinstance(sampler, data.BatchSampler):
        size, indices = sampler.batch_size, _in_order(sampler.sampler, loader)
    else:
        size, indices = _BATCH, _same_each_time([[i for batch in sampler for i in batch] for _ in range(2)], loader)
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _in_order(sampler: Any, loader: str) -> list[Any]:
    """Every index that the sampler may draw."""
    if isinstance(sampler, data.RandomSampler):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, data.WeightedRandomSampler):
        return list(sampler.weights.nonzero().flatten().tolist())
    return _same_each_time([list(sampler) for _ in range(2)], loader)


def _same_each_time(draws: list[list[Any]], loader: str) -> list[Any]:
    first, second = (sorted({i.item() if isinstance(i, torch.Tensor) else i for i in draw}) for draw in draws)
    if first != second:
        raise InputError(
            f"{loader} gave a DataLoader whose sampler shuffles and picks other rows each time. "
            "Return the Dataset, or a Subset of it."
        )
    return first
