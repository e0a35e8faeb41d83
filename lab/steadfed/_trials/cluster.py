"""Trials on a Ray cluster, whose nodes need nothing but steadfed."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from steadfed._trials.trial import Trial
from steadfed_core.errors import InputError, RunError
from steadfed_runtime import cards, events
from steadfed_runtime.wire.options import Address

_GPU_SHARE = 0.25  # of a card, for one trial
_RETRIES = 3  # of a trial whose node or process was lost


def gpu_share(device: str, gpus: float) -> float:
    """What a trial asks of a Ray cluster that has `gpus`. Ray hides the cards from a task that asks for none."""
    if cards.card_number(device) is not None:
        raise InputError(f"Ray deals out the cards itself, so --device {device} cannot apply. Use --device cuda.")
    if device == "cuda" and not gpus:
        raise InputError("--device cuda was asked for, but the Ray cluster has no GPU. Use --device auto or cpu.")
    return _GPU_SHARE if gpus and device != "cpu" else 0


def _execute(text: str, parcel: bytes) -> str:
    from steadfed._trials.execute import execute

    return execute(text, packed=parcel)


class RayPool:
    """Each trial takes one of the cluster's CPUs, and a share of a card. `jobs` limits how many run at once."""

    def __init__(self, address: str, jobs: int | None, device: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray. Install it with: pip install 'steadfed[ray]'") from None
        if address not in ("auto", "local"):  # Ray itself would try for many minutes
            head = Address.parse(address.removeprefix("ray://"), "--ray")
            try:
                socket.create_connection((head.host, head.port), timeout=10).close()
            except OSError as error:
                raise InputError(f"no Ray cluster answers at {address} ({error}). Check --ray.") from None
        try:
            options: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (OSError, RuntimeError, ValueError, ImportError) as error:
            raise InputError(f"cannot use the Ray cluster at {address}: {error}") from None
        self._ray, self._jobs, self._device = ray, jobs, device

    def _with_parcels(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Any]]:
        """Trials with the same rows share one parcel, which Ray copies to each node once and drops after the last."""
        from steadfed._trials.execute import set_up
        from steadfed._trials.parcel import Parcel

        for _, group in groupby(trials, lambda trial: trial.rows_key):
            alike = list(group)
            with events.muted():
                parcel = self._ray.put(Parcel.of(set_up(alike[0]), alike).pack())
            yield from ((trial, parcel) for trial in alike)

    def map(self, trials: Sequence[Trial]) -> Iterator[tuple[int, str]]:
        """Yields (index, answer) as they finish."""
        ray, waiting, running = self._ray, enumerate(self._with_parcels(trials)), dict[Any, int]()
        share = gpu_share(self._device, ray.cluster_resources().get("GPU", 0))
        remote = ray.remote(num_cpus=1, num_gpus=share, max_retries=_RETRIES)(_execute)
        try:
            while True:
                for index, (trial, parcel) in islice(waiting, (self._jobs or len(trials)) - len(running)):
                    running[remote.remote(trial.model_dump_json(), parcel)] = index
                if not running:
                    return
                for done in ray.wait(list(running), timeout=1)[0]:
                    yield running.pop(done), ray.get(done)
        except ray.exceptions.RayError as error:
            raise RunError(
                f"Ray could not run a cell: {str(error).strip().splitlines()[-1]}\n"
                "Every node needs this release of steadfed. Finished cells are saved; continue with --resume."
            ) from None

    def close(self) -> None:
        """Ray ends a driver's tasks with it."""
        with contextlib.suppress(OSError):
            self._ray.shutdown()
