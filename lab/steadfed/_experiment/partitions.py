"""Deals rows out to clients. Where the data has its own test rows, a client's follow its training rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed._experiment.settings import ByColumn, Dirichlet, Shards
from steadfed_core.settings.base import SettingError

Indices = NDArray[np.intp]

_DIRICHLET_DRAWS = 1000


def by_label(labels: list[str], order: list[str], settings: ByColumn) -> dict[str, Indices]:
    """The first labels in `order` that have enough rows."""
    rows: dict[str, list[int]] = {label: [] for label in order}
    for row, label in enumerate(labels):
        rows[label].append(row)
    large = [label for label in order if len(rows[label]) >= settings.min_rows]
    if len(large) < (settings.clients or 1):
        key = "data.partition.clients" if large else "data.partition.min_rows"
        raise SettingError(
            key,
            f"only {len(large)} values of {settings.column} have {settings.min_rows} rows or more, but "
            f"{settings.clients or 1} are needed.\nLower {key}.",
        )
    return {label: np.array(rows[label]) for label in large[: settings.clients]}


def iid(is_train: NDArray[np.bool_], clients: int, rng: np.random.Generator) -> list[Indices]:
    return _deal(np.zeros(len(is_train), dtype=np.int64), is_train, np.ones((1, clients)), rng)


def shards(y: NDArray[Any], is_train: NDArray[np.bool_], settings: Shards, rng: np.random.Generator) -> list[Indices]:
    """Each client takes some of the classes that the fewest hold, and shares each evenly with the others."""
    classes, each = int(y.max()) + 1, settings.classes_per_client
    if not each <= classes <= each * settings.clients:
        raise SettingError(
            "data.partition.classes_per_client",
            f"data.partition.classes_per_client is {each}, but with {classes} classes and {settings.clients} "
            f"clients it must be from {-(-classes // settings.clients)} to {classes}.\nChange it.",
        )
    holds = np.zeros((classes, settings.clients))
    for client in range(settings.clients):
        holds[np.argsort(holds.sum(axis=1) + rng.random(classes))[:each], client] = 1
    return _deal(y, is_train, holds, rng)


def dirichlet(
    y: NDArray[Any], is_train: NDArray[np.bool_], settings: Dirichlet, rng: np.random.Generator
) -> list[Indices]:
    """Each class is shared out in Dirichlet(alpha) proportions, again until every client has `min_rows`."""
    for _ in range(_DIRICHLET_DRAWS if settings.min_rows * settings.clients <= len(y) else 0):
        shares = rng.dirichlet(np.full(settings.clients, settings.alpha), size=int(y.max()) + 1)
        parts = _deal(y, is_train, shares, rng)
        if all(len(part) >= settings.min_rows and is_train[part].any() for part in parts):
            return parts
    raise SettingError(
        "data.partition.min_rows",
        f"no draw gave each of {settings.clients} clients {settings.min_rows} of the {len(y)} rows.\n"
        "Lower data.partition.min_rows or data.partition.clients, or raise data.partition.alpha.",
    )


def _deal(
    y: NDArray[Any], is_train: NDArray[np.bool_], shares: NDArray[np.float64], rng: np.random.Generator
) -> list[Indices]:
    """`shares` is (classes, clients)."""
    owner = np.empty(len(y), dtype=np.intp)
    for label, share in enumerate(shares):
        bounds = np.cumsum(share) / share.sum()
        for side in (is_train, ~is_train):
            rows = rng.permutation(np.flatnonzero(side & (y == label)))
            owner[rows] = np.searchsorted(bounds, (np.arange(len(rows)) + 0.5) / max(len(rows), 1))
    counts = np.bincount(owner, minlength=shares.shape[1])
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(counts)[:-1])
