"""Spreads a federation's clients over worker and adversary processes."""

import sys
from collections.abc import Sequence
from pathlib import Path

from steadfed._experiment.setup import Setup
from steadfed._launch.roles import WorkerJob
from steadfed_core.cores import usable_cores
from steadfed_runtime.plugins import searched
from steadfed_runtime.wire.options import Address
from steadfed_worker.site import Site

START_SECONDS = 3600.0  # every client will come, or its launcher will say why not
_MAX_DEFAULT_PROCESSES = 8


def spread(setup: Setup, sites: Sequence[Site], processes: int | None) -> tuple[list[list[Site]], list[list[Site]]]:
    """The honest processes' clients, and the adversary processes'."""
    default = max(1, min(usable_cores() // setup.federation.threads, _MAX_DEFAULT_PROCESSES))
    honest = [site for site in sites if site.name not in setup.strategies]
    attackers = [site for site in sites if site.name in setup.strategies]

    def deal(clients: list[Site], count: int) -> list[list[Site]]:
        return [clients[index::count] for index in range(min(count, len(clients)))]

    return deal(honest, processes or default), deal(attackers, processes or 1)


def may_pause(setup: Setup) -> bool:
    """Attackers on the protocol may stay silent for good, and nobody is there to take them off the roster."""
    return not any(strategy.attack.needs_network for strategy in setup.strategies.values())


def worker_job(setup: Setup, sites: list[Site], server: Address, taps: list[Address], device: str) -> WorkerJob:
    return WorkerJob(device=device, code=setup.code, server=server, sites=sites, taps=taps, told=setup.told)


def adversary_job(
    setup: Setup, sites: list[Site], server: Address, taps: list[Address], index: int, device: str
) -> WorkerJob:
    """It listens on `taps[index]`, and posts to the others."""
    return WorkerJob(
        device=device,
        code=setup.code,
        server=server,
        sites=sites,
        strategies={site.name: setup.strategies[site.name] for site in sites},
        target=setup.federation,
        taps=taps[:index] + taps[index + 1 :],
        tap_listen=taps[index] if taps else None,
    )


def plugin_sources(setup: Setup) -> list[Path]:
    """The file, or the top package's folder, of each plug-in."""
    sources: set[str] = set()
    for plugin in setup.experiment.plugins:
        top = sys.modules[plugin.name.partition(":")[0].partition(".")[0]]
        sources.update(getattr(top, "__path__", None) or filter(None, [getattr(top, "__file__", None)]))
    return sorted(Path(source).absolute() for source in sources)


def import_paths(setup: Setup) -> list[Path]:
    """Where a child process finds the same plug-ins as this one. The order matters if two folders share a name."""
    sources = plugin_sources(setup)
    return [*searched(), *(source.parent for source in sources)] if sources else []
