"""Runs many steadfed commands of one version, each in a process of its own, for the price of one import of torch.

`Launcher` starts this file as a script, which imports steadfed and then forks once for each command.
"""

import contextlib
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
import traceback
from io import BytesIO
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def unpack(commit, folder):
    """Writes that commit's code into the folder, compiles its kernels, and returns its import paths."""
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "--hooks-only"], cwd=folder, check=True)
    wheel = tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    return [(folder / package).parent for package in wheel["packages"]]


class Command:
    """A started command. Its output ends with an `exit` event."""

    def __init__(self, pid, log):
        self._pid, self._log = pid, log

    @property
    def output(self):
        return self._log.read_text().partition('{"event": "exit"')[0]

    def events(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1] if line.startswith('{"')]

    def event(self, name, seconds=60, **fields):
        """Waits for the first one of that name, with those fields."""
        end = time.monotonic() + seconds
        while True:
            for entry in self.events():
                if entry["event"] == name and fields.items() <= entry.items():
                    return entry
                assert entry["event"] != "exit", self.output
            assert time.monotonic() < end, self.output
            time.sleep(0.02)

    def wait(self, seconds=60):
        """Returns the files of steadfed's modules that it imported."""
        ended = self.event("exit", seconds)
        assert ended["status"] == 0, self.output
        return [Path(file) for file in ended["modules"]]

    def kill(self):
        if not any(entry["event"] == "exit" for entry in self.events()):  # or its id may be another's by now
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


class Launcher:
    """With `paths` from `unpack`, it runs that code, and otherwise today's."""

    def __init__(self, paths=None):
        self.environment = os.environ | ({"PYTHONPATH": os.pathsep.join(map(str, paths))} if paths else {})
        self._logs = tempfile.TemporaryDirectory()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, "-P", __file__], env=self.environment, **pipes)

    def start(self, folder, *arguments, crash_after=None):
        """`crash_after` is a round, at whose end the process dies at once."""
        with tempfile.NamedTemporaryFile(dir=self._logs.name, delete=False) as log:
            order = [str(folder), list(map(str, arguments)), log.name, crash_after]
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return Command(int(self._process.stdout.readline()), Path(log.name))

    def run(self, folder, *arguments, **options):
        return self.start(folder, *arguments, **options).wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        self._logs.cleanup()


def _exit(status):
    modules = [module.__file__ for name, module in list(sys.modules.items()) if name.startswith("steadfed")]
    print("\n" + json.dumps({"event": "exit", "status": status, "modules": modules}), flush=True)
    os._exit(status)


def _command(main, folder, arguments, log, crash_after):
    def crash(record):
        fields = getattr(record, "fields", {})
        if (fields.get("event"), fields.get("round")) == ("round", crash_after):
            _exit(0)
        return True

    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(folder)
    sys.argv = ["steadfed", *arguments]
    if crash_after:
        logging.getLogger("steadfed").addFilter(crash)
    try:
        main()
    except SystemExit as ended:
        _exit(ended.code or 0)
    except BaseException:
        traceback.print_exc()
        _exit(1)
    _exit(0)


def _serve():
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc  # noqa: F401
    import torch  # noqa: F401

    from steadfed import run  # noqa: F401
    from steadfed._cli import main

    children = []
    for line in sys.stdin:
        children.append(multiprocessing.get_context("fork").Process(target=_command, args=(main, *json.loads(line))))
        children[-1].start()
        print(children[-1].pid, flush=True)
    for child in children:
        child.kill()
        child.join()


if __name__ == "__main__":
    _serve()
