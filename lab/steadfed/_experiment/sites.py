"""The honest clients' rows, each split into training and test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steadfed._experiment import partitions
from steadfed._experiment.schemas import infer_schema, spellings
from steadfed._experiment.settings import ByColumn, ByFile, Data, Dirichlet, Even
from steadfed._experiment.sources import read_sources
from steadfed_core.errors import InputError, listing
from steadfed_core.randomness import generator
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.federation import check_name
from steadfed_core.settings.model import Model
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events
from steadfed_worker.data import cells, large
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.rows import Rows, Source, array_positions, encode, hold_out
from steadfed_worker.site import site_name


def load_sites(data: Data, secret: bytes, model: Model | None = None) -> tuple[Schema, dict[str, Rows]]:
    """Clients that hold the same rows share one `Rows`."""
    train, test = read_sources(data)
    if test and data.test_fraction is not None:
        raise SettingError("data.test_fraction", "data.test_fraction and data.test_path are both set.\nRemove one.")
    schema = infer_schema(data, [*train, *test])
    parts = [encode(source, schema, model) for source in (*train, *test)]
    own_split = bool(test) or (data.test_fraction is None and all(part.is_train is not None for part in parts))
    flags = [
        part.is_train
        if own_split and not test and part.is_train is not None
        else np.full(len(part), index < len(train))
        for index, part in enumerate(parts)
    ]
    x = parts[0].x if len(parts) == 1 else large.joined([p.x for p in parts])
    pool = Rows(x, np.concatenate([p.y for p in parts]), np.concatenate(flags))
    del parts

    def split(rows: Rows, name: str) -> Rows:
        if own_split:
            return rows
        rng = generator(secret, "split", cells.fold(name))
        return replace(rows, is_train=hold_out(len(rows), schema.test_fraction, rng))

    if isinstance(data.partition, Even) and data.partition.kind == "replicate":
        sites = dict.fromkeys(numbered(data.partition.clients), split(pool, ""))
    else:
        dealt = _partition(data, [*train, *test], pool, generator(secret, "partition"))
        sites = {name: split(pool.take(rows), name) for name, rows in dealt.items()}
    _check_split(sites, own_split=own_split)
    return schema, sites


def client_names(data: Data, sources: Sequence[Source]) -> list[str]:
    """Under a partition by file or by column, which needs no encoded rows."""
    everyone = np.ones(sum(map(len, sources)), dtype=bool)
    return list(_partition(data, sources, Rows(everyone, everyone, everyone), np.random.default_rng(0)))


def numbered(count: int, first: int = 0) -> list[str]:
    return [f"client-{number:02}" for number in range(first, first + count)]


def _partition(
    data: Data, sources: Sequence[Source], pool: Rows, rng: np.random.Generator
) -> dict[str, partitions.Indices]:
    settings, is_train = data.partition, pool.is_train
    assert is_train is not None
    if isinstance(settings, ByFile):
        names = [site_name(source.path) for source in sources]
        owners = np.repeat(names, [len(source) for source in sources])
        return {_valid(name): np.flatnonzero(owners == name) for name in names}
    if isinstance(settings, ByColumn):
        written = _client_names(sources, settings.column)
        labels = [label for source in sources for label in _owners(source, settings.column, list(written))]
        chosen = partitions.by_label(labels, list(written), settings)
        if settings.clients is None and len(chosen) < len(written):
            events.warn("note", f"left out {len(written) - len(chosen)} clients with under {settings.min_rows} rows")
        return {_valid(written[label]): rows for label, rows in chosen.items()}
    if settings.clients > is_train.sum():
        key = "data.partition.clients"
        raise SettingError(key, f"{key} is {settings.clients}, but there are only {is_train.sum()} rows.\nLower it.")
    if isinstance(settings, Even):
        parts = partitions.iid(is_train, settings.clients, rng)
    elif data.task == "regression":
        raise SettingError(
            "data.partition",
            f"data.partition {settings.kind} deals out classes, but data.task is regression.\nUse iid, column or file.",
        )
    elif isinstance(settings, Dirichlet):
        parts = partitions.dirichlet(pool.y, is_train, settings, rng)
    else:
        parts = partitions.shards(pool.y, is_train, settings, rng)
    return dict(zip(numbered(len(parts)), parts, strict=True))


def _client_names(sources: Sequence[Source], column: str) -> dict[str, str]:
    """By the spelling in the data. The client 007 is named 7, unless there is a 7 as well."""
    for source in sources:
        if isinstance(source, Arrays) and column not in source.others:
            raise SettingError(
                "data.partition.column",
                f"data.partition.column is {column}, but {source.path} has no such array with a value for each "
                f"row.\nIt has: {listing(source.others) or 'none besides x and y'}.",
            )
    written = spellings(sources, column)
    ways = Counter(map(cells.label, written))
    return {
        name: name if cells.number(label) is None or ways[cells.label(label)] > 1 else cells.label(label)
        for label, name in written.items()
    }


def _owners(source: Source, column: str, known: list[str]) -> list[str]:
    if isinstance(source, Arrays):
        positions = array_positions(source.others[column], known, str(source.path))
    elif ((positions := source.positions(column, known)) < 0).any():
        cell = source.column(column)[int(positions.argmin())]
        raise source.complaint(column, cell, "so the row belongs to no client. Fill it in, or remove the row.")
    return [known[position] for position in positions.tolist()]


def _valid(name: str) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise InputError(f"{error}. Rename it in the data.") from None


def _check_split(sites: dict[str, Rows], *, own_split: bool) -> None:
    masks = {name: rows.is_train for name, rows in sites.items() if rows.is_train is not None}
    advice = "Set data.test_fraction, to hold out some of each client's rows instead of using the data's own split."
    if empty := [name for name, mask in masks.items() if not mask.any()]:
        advice = advice if own_split else "Lower data.partition.clients."
        raise SettingError("data.partition", f"these clients have no training rows: {listing(empty)}.\n{advice}")
    if own_split and all(mask.all() for mask in masks.values()):
        raise SettingError("data.partition", f"no client has any test rows.\n{advice}")
