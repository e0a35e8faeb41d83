"""The defences, for use outside a federation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steadfed_core import native
from steadfed_core.defences.pipeline import defend
from steadfed_core.defences.points import NotFiniteError
from steadfed_core.defences.rules.median import Median
from steadfed_core.defences.rules.trimmed_mean import TrimmedMean
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.defence import Defence
from steadfed_runtime.documents import Document

Choice = str | Mapping[str, Any]

_FLOAT64_LIMIT = 1e100  # so that squared distances stay finite


def aggregate(
    vectors: Tensor | NDArray[Any] | Sequence[Tensor],
    rule: Choice,
    f: int = 0,
    pre: Sequence[Choice] = (),
    *,
    start: Tensor | None = None,
    seed: int | None = None,
    **options: Any,
) -> Tensor:
    """Robustly combine the rows of an (n, d) tensor into a (d,) tensor on the same device.

    Args:
        vectors: finite values. They are not modified.
        rule: an aggregator's name, or a mapping with a `kind`, as in an experiment file.
        f: how many rows may be arbitrary.
        pre: pre-aggregators, applied in order; each a name or a mapping.
        start: where `centered_clip` begins; zero by default.
        seed: for `bucketing`'s shuffle; fresh on each call by default.
        options: the rule's own settings, such as `tau`.

    Raises:
        InputError: a setting is unknown, f is too large for n, or a row is not finite.
    """
    choices = [_as_mapping(step) for step in ([pre] if isinstance(pre, str | Mapping) else pre)]
    defence = Document("aggregate", {"f": f, "pre": choices, "aggregator": _as_mapping(rule) | options}).validate(
        Defence
    )
    given = _as_matrix(vectors)
    rows = given if given.dtype == torch.float64 else given.float()
    first_step = defence.pre[0] if defence.pre else defence.aggregator
    shows_in_result = isinstance(first_step, Median | TrimmedMean) and native.handles(rows)
    if rows.dtype == torch.float64 or not (first_step.begins_with_distances or shows_in_result):  # which save a pass
        rows = _finite(rows)
    if start is not None:
        if start.shape != rows.shape[1:] or not start.isfinite().all():
            raise InputError(f"start must be finite, with shape ({rows.shape[1]},).")
        start = start.detach().to(rows)
    rng = np.random.default_rng(seed)
    try:
        result = defend(rows, pre=defence.pre, aggregator=defence.aggregator, f=defence.f, rng=rng, start=start)
    except NotFiniteError:
        _finite(rows)
        raise
    if shows_in_result and not result.sum().isfinite():
        _finite(rows)
    return result.to(given.dtype) if given.is_floating_point() else result


def _as_mapping(choice: Choice) -> dict[str, Any]:
    return dict(choice) if isinstance(choice, Mapping) else {"kind": choice}


def _as_matrix(vectors: Any) -> Tensor:
    try:
        if isinstance(vectors, Tensor):
            matrix = vectors
        elif len(vectors) and isinstance(vectors[0], Tensor):
            matrix = torch.stack(list(vectors))
        else:
            matrix = torch.from_numpy(np.require(vectors, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"vectors must be an (n, d) tensor, or n vectors of one length: {error}") from None
    if matrix.ndim != 2 or matrix.numel() == 0 or matrix.is_complex():
        raise InputError(f"vectors must be real, with shape (n, d) and not empty; got {tuple(matrix.shape)}.")
    return matrix.detach()


def _finite(rows: Tensor) -> Tensor:
    if rows.dtype == torch.float32 and rows.sum().isfinite():  # the quickest proof
        return rows
    low, high = map(float, torch.aminmax(rows))
    if not np.isfinite([low, high]).all():
        bad = (~rows.isfinite().all(dim=1)).nonzero().flatten().tolist()
        raise InputError(f"these rows hold NaN or infinity, and are not finite: {listing(bad)}. Remove them.")
    return rows.clamp(-_FLOAT64_LIMIT, _FLOAT64_LIMIT) if max(-low, high) > _FLOAT64_LIMIT else rows
