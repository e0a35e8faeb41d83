"""`steadfed server`, `worker` and `adversary` inside the test's process, talking over real loopback sockets.

Each command has a thread, and all share one event loop and one log.
"""

import asyncio
import concurrent.futures
import functools
import gc
import logging
import threading

from steadfed._cli import app
from steadfed_runtime import events
from support.commands import exit_status
from support.waiting import Running, eventually


@functools.cache
def _loop():
    """One for all tests: gRPC may still have news for it after a test has ended."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Role(Running, threading.Thread):
    """Its events are those of every role since it started."""

    def __init__(self, arguments, log):
        super().__init__(daemon=True)
        self._arguments, self._log, self._first = list(map(str, arguments)), log, len(log)
        self._error = self.future = None
        self.start()

    def run(self):
        try:
            app(self._arguments, standalone_mode=False)
        except BaseException as error:
            self._error = error

    @property
    def ended(self):
        return not self.is_alive()

    @property
    def output(self):
        return str(self._error or "")

    def events(self, name):
        return [entry for entry in self._log[self._first :] if entry["event"] == name]

    def wait(self, status=0, seconds=60):
        self.join(seconds)
        assert self.ended, "it is still running"
        assert (0 if self._error is None else exit_status(self._error)) == status, self.output
        return self.output

    def stop(self):
        eventually(lambda: self.ended or self.future)
        if self.future is not None:
            self.future.get_loop().call_soon_threadsafe(self.future.cancel)
        self.join(60)


class Roles(logging.Handler):
    def __init__(self, monkeypatch):
        super().__init__()
        self._log, self._started, self._loop = [], [], _loop()
        monkeypatch.setattr("steadfed._launch.roles.run_loop", self._run_on_the_loop)
        monkeypatch.setattr(events, "log_to_stdout", lambda **_: None)
        events.log.addHandler(self)
        events.log.setLevel(logging.DEBUG)

    def emit(self, record):
        self._log.append({"message": record.getMessage(), **record.fields})

    def _run_on_the_loop(self, main):
        role, done = threading.current_thread(), concurrent.futures.Future()

        def begin():
            role.future = self._loop.create_task(main)
            role.future.add_done_callback(done.set_result)

        self._loop.call_soon_threadsafe(begin)
        return done.result().result()

    def start(self, *arguments):
        self._started.append(Role(arguments, self._log))
        return self._started[-1]

    def server(self, file, *arguments, listen="127.0.0.1:0"):
        """Once it listens, or has failed."""
        role = self.start("server", file, "--listen", listen, "--out", "run", "--log", "json", *arguments)
        eventually(lambda: role.ended or role.events("listening"))
        return role

    def close(self):
        for role in reversed(self._started):
            role.stop()
        asyncio.run_coroutine_threadsafe(_cancel_the_rest(), self._loop).result(60)
        gc.unfreeze()  # a coordinator freezes what it finds


async def _cancel_the_rest():
    rest = asyncio.all_tasks() - {asyncio.current_task()}
    for task in rest:
        task.cancel()
    await asyncio.gather(*rest, return_exceptions=True)
