"""An experiment, split into what the coordinator may know and what each client holds."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np

from steadfed._experiment.settings import Experiment
from steadfed._experiment.sites import load_sites, numbered
from steadfed._launch.roles import fitted_to_plugins
from steadfed_byzantine.strategy import Strategy
from steadfed_core.errors import listing
from steadfed_core.randomness import derive, generator
from steadfed_core.settings import soundness
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.federation import Federation, Training
from steadfed_core.settings.link import LinkProfile
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema
from steadfed_runtime import storage
from steadfed_worker.data import cells
from steadfed_worker.data.arrays import as_stored
from steadfed_worker.data.rows import Rows
from steadfed_worker.site import Disclosure, OwnCode, Site, folder_name


@dataclass(frozen=True)
class Setup:
    experiment: Experiment
    federation: Federation
    rows: dict[str, Rows]
    strategies: dict[str, Strategy]  # by attacker
    links: dict[str, LinkProfile]
    resumable: bool = True  # a run that is thrown away saves the time of its checkpoints
    on_round: Callable[[dict[str, Any]], object] | None = None  # in process only; True makes the next round the last

    @property
    def honest(self) -> list[str]:
        return [name for name in self.rows if name not in self.strategies]

    @property
    def coordinator_secret(self) -> bytes:
        return derive(_root_secret(self.experiment), "coordinator")

    @property
    def backbone(self) -> Plugin | str | None:
        backbone = self.federation.model.backbone
        return backbone if isinstance(backbone, Plugin) else backbone.name if isinstance(backbone, Pretrained) else None

    @property
    def code(self) -> OwnCode:
        """What every worker would name on its command line."""
        return OwnCode(self.backbone, tuple(plugin.name for plugin in self.federation.plan("").plugins))

    @property
    def needs_tap(self) -> bool:
        return any(strategy.colludes for strategy in self.strategies.values())

    @property
    def told(self) -> Disclosure:
        """What honest clients must tell the attackers that know all."""
        knowing = [strategy for strategy in self.strategies.values() if strategy.knowledge == "all"]
        return Disclosure(any(each.reads_vectors for each in knowing), any(each.reads_context for each in knowing))

    def data_digest(self) -> str:
        digest = hashlib.sha256()
        for rows in {id(rows): rows for rows in self.rows.values()}.values():
            for array in (rows.x, rows.y, rows.is_train):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def write_rows(self, name: str, path: Path) -> None:
        rows, classes = self.rows[name], self.federation.data.label_of_class
        y = np.array(classes)[rows.y] if classes else rows.y
        with storage.writing(path):
            np.savez(path, x=as_stored(rows.x, self.federation.data), y=y, is_train=np.asarray(rows.is_train))

    def write_sites(self, scratch: Path, out: Path) -> list[Site]:
        """Gives each client a file of its own rows, which it reads as a real site would."""
        files, sites = dict[int, Path](), []
        for name, rows in self.rows.items():
            if id(rows) not in files:
                files[id(rows)] = scratch / f"rows-{len(files)}.npz"
                self.write_rows(name, files[id(rows)])
            secret = derive(_root_secret(self.experiment), "site", cells.fold(name))
            state = out / "sites" / folder_name(name)
            file, link = files[id(rows)], self.links.get(name)
            sites.append(Site(name, file, state, secret, durable=False, link=link, resumable=self.resumable))
        return sites


def _root_secret(experiment: Experiment) -> bytes:
    return f"steadfed lab {experiment.seed}".encode()


def prepare(experiment: Experiment, like: Setup | None = None) -> Setup:
    """Raises SettingError if the experiment is unsound. `like` has the same data and seed, and saves reading it."""
    secret = _root_secret(experiment)
    if like is None:
        schema, rows = load_sites(experiment.data, secret, experiment.model)
    else:
        schema, rows = like.federation.data, {name: like.rows[name] for name in like.honest}
    honest = list(rows)
    roster = {"default": list(honest)}
    strategies: dict[str, Strategy] = {}
    # Attackers are named like everyone else, and each copies an honest client's rows.
    taken = set(map(cells.fold, honest))
    names = (name for number in count(len(honest)) if (name := numbered(1, number)[0]) not in taken)
    victims = cycle(generator(secret, "victims").permutation(len(honest)).tolist())
    for index, block in enumerate(experiment.byzantine or []):
        if problem := block.unfit_for(schema):
            raise SettingError(f"byzantine.{index}.attack", f"byzantine.{index}.attack: {problem}")
        for _ in range(block.clients):
            name = next(names)
            roster.setdefault(block.group, []).append(name)
            rows[name] = rows[honest[next(victims)]]
            strategies[name] = Strategy(attack=block.attack, knowledge=block.knowledge, summary=block.summary)
    federation = fitted_to_plugins(federation_of(experiment, roster, schema), experiment.plugins)
    return Setup(experiment, federation, rows, strategies, _links(experiment, honest, list(strategies)))


def federation_of(experiment: Training, roster: dict[str, list[str]], schema: Schema) -> Federation:
    """Raises SettingError if it is unsound."""
    shared = {key: getattr(experiment, key) for key in Training.model_fields}
    federation = Federation.model_validate(shared | {"roster": roster, "schema": schema})
    soundness.check(federation)
    return federation


def _links(experiment: Experiment, honest: list[str], attackers: list[str]) -> dict[str, LinkProfile]:
    groups = {"all": honest + attackers, "honest": honest, "byzantine": attackers}
    links: dict[str, LinkProfile] = {}
    for index, entry in enumerate(experiment.network or []):
        names = groups[entry.clients] if isinstance(entry.clients, str) else entry.clients
        if unknown := sorted(set(names) - set(groups["all"])):
            key = f"network.{index}.clients"
            raise SettingError(
                key, f"{key}: there is no {listing(unknown)}.\nThe clients are {listing(groups['all'])}."
            )
        links |= dict.fromkeys(names, LinkProfile(**{key: getattr(entry, key) for key in LinkProfile.model_fields}))
    return links
