"""A role's process: one event loop for the network, and one thread for tensors."""

import asyncio
import contextlib
import contextvars
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from steadfed_core.errors import RunError

T = TypeVar("T")

_TURN = threading.Lock()


class SignalledError(RunError):
    """SIGTERM or Ctrl-C. For a role that stays up, that is the ordinary end."""


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """On uvloop where it is installed. SIGTERM and Ctrl-C stop it cleanly."""
    _raise_open_file_limit()
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(_until_terminated(main))


async def _until_terminated(main: Coroutine[Any, Any, T]) -> T:
    task = asyncio.create_task(main)
    received: list[str] = []

    def stop(name: str) -> None:
        received.append(name)
        task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, stop, number.name)
    try:
        return await task
    except asyncio.CancelledError:
        if received:
            raise SignalledError(f"stopped by {received[0]}. Finished rounds are saved.") from None
        raise


def _raise_open_file_limit() -> None:
    """Each client takes a socket or two, and the usual soft limit is 1,024 files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2**18 if hard == resource.RLIM_INFINITY else min(hard, 2**18)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class ComputeThread:
    """Runs tensor work in order, off the event loop, with torch limited to `threads`.

    Those of one process, such as a hub's studies, take turns: they share torch's generator and thread count.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor = ThreadPoolExecutor(1, "compute")

    async def run(self, work: Callable[[], T]) -> T:
        context = contextvars.copy_context()  # for the log
        return await asyncio.get_running_loop().run_in_executor(self._executor, context.run, self._in_turn, work)

    def _in_turn(self, work: Callable[[], T]) -> T:
        import torch

        with _TURN:
            if torch.get_num_threads() != self._threads:
                torch.set_num_threads(self._threads)
            return work()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)
