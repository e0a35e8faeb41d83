"""The steadfed command as real processes.

Importing torch takes seconds, so they are forked from a server that has done it once. Pass `program=STEADFED`, or
any of Popen's options, for a fresh interpreter.
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys

import psutil

from support.waiting import Running

STEADFED = (sys.executable, "-m", "steadfed")

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "psutil",
        "sklearn.datasets",
        "steadfed._cli",
        "steadfed._run",
        "steadfed_byzantine.host",
        "steadfed_server.hub.serve",
        "steadfed_server.transport.serve",
        "steadfed_worker.agent.agent",
    ]
)


def gone(process: psutil.Process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _steadfed(*arguments):
    from steadfed._cli import main

    sys.argv[1:] = arguments
    main()


def _in_the_fork(function, arguments, folder, log, environment):
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.stdout.reconfigure(line_buffering=True)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


class _Fork:
    """With the methods of subprocess.Popen that tests use."""

    def __init__(self, function, arguments, folder, log):
        self._process = _FORKS.Process(target=_in_the_fork, args=(function, arguments, folder, log, dict(os.environ)))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=None):
        self._process.join(seconds)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Command(Running):
    """`program` is a command line's beginning, or a function to call in a fork."""

    def __init__(self, arguments, folder, log, program, **options):
        self._log, arguments = log, list(map(str, arguments))
        with log.open("wb") as file:
            if callable(program):
                self.process = _Fork(program, arguments, folder, log)
            else:
                self.process = subprocess.Popen([*program, *arguments], cwd=folder, stdout=file, stderr=file, **options)

    @property
    def ended(self):
        return self.process.poll() is not None

    @property
    def output(self):
        return self._log.read_text()

    def events(self, name):
        lines = self.output.split("\n")[:-1]
        return [entry for line in lines if line.startswith("{") and (entry := json.loads(line))["event"] == name]

    def wait(self, status=0, seconds=240):
        assert self.process.wait(seconds) == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def kill(self):
        self.process.kill()
        self.process.wait()


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, *arguments, program=None, **options):
        program = program or (STEADFED if options else _steadfed)
        log = self.folder / f"process-{len(self._started)}.log"
        self._started.append(Command(arguments, self.folder, log, program, **options))
        return self._started[-1]

    def server(self, file, *arguments, listen="127.0.0.1:0", **options):
        return self.start("server", file, "--listen", listen, "--out", "run", "--log", "json", *arguments, **options)

    def close(self):
        for command in self._started:
            command.kill()
