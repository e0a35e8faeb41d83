"""Where trials run: in processes on this machine, or on a Ray cluster. Both yield (index, answer) as they finish."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any

from steadfed._launch.supervisor import child_environment
from steadfed_core.cores import usable_cores
from steadfed_core.errors import InputError, RunError
from steadfed_runtime import cards
from steadfed_runtime.wire.options import Address

_CLEAN_UP_SECONDS = 30.0
_GPU_SHARE = 0.25  # of a Ray cluster's card, for one trial
_busy = threading.Lock()  # in a pool's process
_turn = 0  # and its number, by which it picks a card


class LocalPool:
    """Its processes take the cards in turn. They end with this one, after they have cleared up their trial."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs = jobs or usable_cores()
        context = multiprocessing.get_context("spawn")
        self._hear_stop, self._say_stop = context.Pipe(duplex=False)
        self._turns = context.SimpleQueue()
        self._turns.put(0)
        self._executor = ProcessPoolExecutor(self._jobs, context, _prepare_process, (self._hear_stop, self._turns))

    def map(self, texts: Sequence[str]) -> Iterator[tuple[int, str]]:
        waiting, running = enumerate(texts), dict[Future[str], int]()
        try:
            while True:
                for index, text in islice(waiting, self._jobs - len(running)):
                    running[self._executor.submit(_execute, text)] = index
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BrokenProcessPool:
            raise RunError(
                "a process was killed, perhaps for lack of memory. Finished cells are saved; "
                "continue with --resume and fewer --jobs."
            ) from None

    def close(self) -> None:
        self._say_stop.close()
        self._executor.shutdown(cancel_futures=True)
        self._hear_stop.close()
        self._turns.close()


def _prepare_process(stop: Any, turns: Any) -> None:
    """`stop` is a pipe that closes when the pool does, or when its owner dies."""
    global _turn
    os.environ.update(child_environment(1))

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if _busy.locked():
            raise KeyboardInterrupt

    def watch() -> None:
        stop.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)
        _busy.acquire(timeout=_CLEAN_UP_SECONDS)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the owner to handle
    signal.signal(signal.SIGTERM, interrupt)
    threading.Thread(target=watch, daemon=True).start()
    turns.put((_turn := turns.get()) + 1)


def _execute(text: str) -> str:
    with _busy:
        from steadfed._trials.execute import execute

        return execute(text, _turn)


def gpu_share(device: str, gpus: float) -> float:
    """What a trial asks of a Ray cluster that has `gpus`. Ray hides the cards from a task that asks for none."""
    if cards.card_number(device) is not None:
        raise InputError(f"Ray deals out the cards itself, so --device {device} cannot apply. Use --device cuda.")
    if device == "cuda" and not gpus:
        raise InputError("--device cuda was asked for, but the Ray cluster has no GPU. Use --device auto or cpu.")
    return _GPU_SHARE if gpus and device != "cpu" else 0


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

    def map(self, texts: Sequence[str]) -> Iterator[tuple[int, str]]:
        ray, waiting, running = self._ray, enumerate(texts), dict[Any, int]()
        share = gpu_share(self._device, ray.cluster_resources().get("GPU", 0))
        remote = ray.remote(num_cpus=1, num_gpus=share)(_execute)
        try:
            while True:
                for index, text in islice(waiting, (self._jobs or len(texts)) - len(running)):
                    running[remote.remote(text)] = index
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
