"""The steadfed command as real processes."""

import json
import subprocess
import sys
import time

import psutil


def eventually(condition, seconds=90):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return value


def gone(process: psutil.Process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command:
    def __init__(self, arguments, folder, log, program, **options):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [*program, *map(str, arguments)], cwd=folder, stdout=file, stderr=file, **options
            )

    @property
    def output(self):
        return self._log.read_text()

    def events(self, name):
        lines = self.output.split("\n")[:-1]
        return [entry for line in lines if line.startswith("{") and (entry := json.loads(line))["event"] == name]

    def until(self, condition, seconds=90):
        def check():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.output
            return value

        return eventually(check, seconds)

    def event(self, name):
        return self.until(lambda: self.events(name))[0]

    @property
    def address(self):
        return self.event("listening")["address"]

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

    def start(self, *arguments, program=(sys.executable, "-m", "steadfed"), **options):
        log = self.folder / f"process-{len(self._started)}.log"
        self._started.append(Command(arguments, self.folder, log, program, **options))
        return self._started[-1]

    def server(self, file, *arguments, listen="127.0.0.1:0"):
        return self.start("server", file, "--listen", listen, "--out", "run", "--log", "json", *arguments)

    def close(self):
        for command in self._started:
            command.kill()
