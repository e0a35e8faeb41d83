"""Trials in processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any

from steadfed._launch.supervisor import child_environment
from steadfed._trials.trial import Trial
from steadfed_core.cores import usable_cores
from steadfed_core.errors import RunError
from steadfed_runtime.tuning import tune_process

_CLEAN_UP_SECONDS = 30.0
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

    def map(self, trials: Sequence[Trial]) -> Iterator[tuple[int, str]]:
        """Yields (index, answer) as they finish."""
        waiting, running = enumerate(trials), dict[Future[str], int]()
        try:
            while True:
                for index, trial in islice(waiting, self._jobs - len(running)):
                    running[self._executor.submit(_execute, trial.model_dump_json())] = index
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
    tune_process()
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
